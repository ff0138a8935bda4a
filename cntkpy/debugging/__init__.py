"""Looking inside a model: a stepping debugger, listings, timing and checks."""

from cntkpy._formats.legacy.writing import save_as_legacy_model as save_as_legacy_model
from cntkpy.debugging import debug as debug, profiler as profiler
from cntkpy.debugging.debug import debug_model as debug_model
from cntkpy.debugging.listing import dump_function as dump_function, dump_signature as dump_signature
from cntkpy.debugging.profiler import (
    disable_profiler as disable_profiler,
    enable_profiler as enable_profiler,
    set_node_timing as set_node_timing,
    start_profiler as start_profiler,
    stop_profiler as stop_profiler,
)
from cntkpy.debugging.switches import (
    force_deterministic as force_deterministic,
    set_checked_mode as set_checked_mode,
    set_computation_network_trace_level as set_computation_network_trace_level,
)
