"""Run a Python script that was written for CNTK.

In the script and in all that it imports, `import cntk` gives cntkpy. Whatever follows the script's name is the
script's own.

Example: cntkpy run train.py --epochs 3
"""

import argparse
import os
import runpy
import sys
import traceback

from cntkpy._alias import alias_cntk


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT [ARGUMENT ...]", nargs=argparse.REMAINDER)


def run(options: argparse.Namespace) -> int:
    if not options.script:
        raise ValueError("run needs the path of a script")
    path = options.script[0]
    os.stat(path)
    alias_cntk()
    sys.argv = options.script
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        runpy.run_path(path, run_name="__main__")
    except Exception as error:
        # As Python itself reports it: from the script's own frame down.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0
