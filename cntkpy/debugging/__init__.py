"""Looking inside a model: a stepping debugger, listings, timing and checks."""

from cntkpy._formats.legacy.writing import save_as_legacy_model
from cntkpy.debugging import debug, profiler
from cntkpy.debugging.debug import debug_model
from cntkpy.debugging.listing import dump_function, dump_signature
from cntkpy.debugging.profiler import disable_profiler, enable_profiler, set_node_timing, start_profiler, stop_profiler
from cntkpy.debugging.switches import force_deterministic, set_checked_mode, set_computation_network_trace_level
