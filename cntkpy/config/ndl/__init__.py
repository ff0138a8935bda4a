"""The network description language.

`syntax` parses statements. `expansion` replaces macro calls by their bodies, which leaves a flat list of function
calls, and resolves names. `building` orders the calls and closes the loops. Each function is a short translation to
cntkpy's operations, registered in `functions` by the modules `leaves`, `algebra`, `images` and `criteria`.

NDL lists axes fastest first, so every shape is reversed on the way in. The elements keep their order.
"""

from cntkpy.config.ndl import algebra, criteria, images, leaves
from cntkpy.config.ndl.building import build
from cntkpy.config.ndl.functions import Settings
from cntkpy.config.ndl.syntax import key_and_value, macros_among
