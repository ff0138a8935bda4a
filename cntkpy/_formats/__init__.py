"""File formats: what lies on disk, apart from what the library does with it."""
