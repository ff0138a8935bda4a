"""Workers on MPI: how they meet, add up arrays and end. mpi4py is imported only when several workers need it."""

from cntkpy._mpi.group import ALONE, Duty, Group
from cntkpy._mpi.job import world
