"""`cntkpy data` on generated files, and the same jobs done with NumPy and with the original's reader."""

import contextlib
import io

import numpy as np

from workloads import cntk_api, sources


def write_table(path, megabytes):
    """Rows of a class and 100 decimals; two megabytes of them, repeated."""
    random, text = np.random.RandomState(0), io.StringIO()
    np.savetxt(text, np.column_stack([random.randint(10, size=2170), random.randn(2170, 100)]), "%g", ",")
    with open(path, "w") as file:
        file.writelines([text.getvalue()] * (megabytes // 2))


def command(*arguments):
    from cntkpy.cli import main

    def run():
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(["data", *arguments]) == 0

    return run


def peak_growth(*arguments):
    def peak():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

    run = command(*arguments)
    before = peak()
    run()
    return peak() - before


def read_through(peer, path, kind):
    """The only check that the original has: reading a file whose streams are declared."""
    api = cntk_api(peer).io

    def run():
        source = api.MinibatchSource(sources.deserializer(api, path, kind), randomize=False, max_sweeps=1)
        while source.next_minibatch(4096):
            pass

    return run


def table_to_binary(path, out):
    return lambda: np.loadtxt(path, np.float32, delimiter=",").tofile(out)


def table_to_text(path, out):
    return lambda: np.savetxt(out, np.loadtxt(path, np.float32, delimiter=","), "|y %d:1 |x" + " %.9g" * 100)
