"""Puts cntkpy in its own place."""

import sys

from cntkpy._alias import alias_cntk

if __name__ == "cntk":
    del sys.modules["cntk"]
    alias_cntk()
