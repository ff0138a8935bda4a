"""From an IR program to a plan. `pipeline` runs the passes, one to a file, in order."""

from cntkpy._compiler.pipeline import OPTIONAL_PASSES, Compiled, compile_program
