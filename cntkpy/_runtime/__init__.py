"""What surrounds a plan at run time: users' data as samples, and the arrays and counts that a run is given."""
