import io
import re
import shutil
import subprocess
import sys
import time
from xml.etree import ElementTree

import numpy as np
import pytest

import cntkpy as C


def debugged(commands):
    x, w = C.input_variable(1, name="x"), C.parameter(1, init=3, name="w")
    out = io.StringIO()
    model = C.debugging.debug_model(C.negate(C.element_times(x, w, name="product")), io.StringIO(commands), out)
    assert model.grad({x: [[2]]}, [w]).tolist() == [-2]
    return out.getvalue()


@pytest.mark.parametrize(
    ("commands", "shown"),
    [
        ("n 2\np\n", "Value of shape (1, 1):\n[[6.]]"),
        ("u product\np\n", "[[6.]]"),
        ("u lambda data, node: data.min() < 0\np\n", "[[-6.]]"),
        ("u b\nn\np\n", "Gradient of shape (1, 1):\n[[-1.]]"),
        ("u nothing\n", "Commands:"),
    ],
)
def test_debugger_commands(commands, shown):
    assert shown in debugged(commands)


def test_the_debugger_quits():
    with pytest.raises(SystemExit):
        debugged("q\n")


def test_the_debugger_passes_through_a_recurrence():
    x, total = C.sequence.input_variable(1), C.placeholder()
    running = x + C.sequence.past_value(total)
    model = C.debugging.debug_model(running.replace_placeholder(running), io.StringIO(), io.StringIO())
    assert model.eval([[[1], [2], [3]]])[0].tolist() == [[1], [3], [6]]


def test_node_timing_charges_the_node_that_waits(capsys):
    class Wait(C.functions.UserFunction):
        def infer_outputs(self):
            return [C.output_variable(2, np.float32, self.inputs[0].dynamic_axes)]

        def forward(self, x, device=None, outputs_to_retain=None):
            return None, x

        def backward(self, state, gradient):
            time.sleep(0.02)
            return gradient

    x = C.input_variable(2)
    f = C.softmax(Wait([C.layers.Dense(2)(x)]))
    C.debugging.set_node_timing(True)
    try:
        for _ in range(2):
            f.grad({x: [[1, 2]]}, f.parameters)
    finally:
        C.debugging.set_node_timing(False)
    f.grad({x: [[1, 2]]}, f.parameters)
    f.print_node_timing()
    lines = {re.match(r"\D+", line)[0]: line for line in capsys.readouterr().err.splitlines()}
    assert {"Times", "Softmax", "UserFunction"} <= lines.keys() and lines["Times"].endswith("(fwd# 2|bwd# 2)")
    assert float(re.search(r"backward avg (\S+)s", lines["UserFunction"])[1]) >= 0.02


def test_tracing_prints_the_program(capsys):
    C.debugging.set_computation_network_trace_level(1)
    try:
        C.softmax(C.input_variable(2)).eval([[1, 2]])
    finally:
        C.debugging.set_computation_network_trace_level(0)
    assert "float32[<batch>, 2] = softmax(" in capsys.readouterr().err


NAME = 'a "quoted" \\N <b>&amp; name", URL="x'


def test_names_stay_text_in_a_drawing(tmp_path):
    f = C.layers.Dense(2, name=NAME)(C.input_variable(2, name=NAME)) + 1
    C.logging.plot(f, tmp_path / "graph.dot")
    unquoted = re.sub(r'"(\\.|[^"\\])*"', "", (tmp_path / "graph.dot").read_text())
    assert "URL" not in unquoted and '"' not in unquoted and unquoted.count("->") == 6


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_shows_names_as_they_are(tmp_path):
    C.logging.plot(C.relu(C.input_variable(2, name=NAME)), tmp_path / "graph.svg")
    assert NAME in ElementTree.parse(tmp_path / "graph.svg").getroot().itertext()


def test_the_run_command(tmp_path):
    (tmp_path / "helper.py").write_text("from cntk.layers import Dense\n")
    script = tmp_path / "script.py"
    script.write_text("import sys, cntk, helper\nprint(__name__, sys.argv[1:], cntk.__version__)\nint('x')\n")
    command = [sys.executable, "-m", "cntkpy", "run", script, "--help", "--", "-x"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "__main__ ['--help', '--', '-x'] 2.7\n")
    assert result.stderr.splitlines()[1].startswith(f'  File "{script}", line 3')


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_scripts_child_processes_have_the_alias(tmp_path, method):
    script = tmp_path / "script.py"
    script.write_text(f"""
import multiprocessing
from cntk.ops import relu

def work(x):
    return relu([x]).eval().item()

if __name__ == "__main__":
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(1, multiprocessing.get_context("{method}")) as pool:
        print(*pool.map(work, [-1, 2]))
""")
    result = subprocess.run([sys.executable, "-m", "cntkpy", "run", script], capture_output=True, text=True)
    assert result.stdout == "0.0 2.0\n", result.stderr


def test_a_debug_model_still_writes_its_state():
    x, mean, counter = C.input_variable(1), C.constant([0]), C.constant(0)
    operands = C.parameter(1, 1), C.parameter(1), mean, C.constant([0])
    normal = C.batch_normalization(x, *operands, False, running_count=C.constant(0))
    model = C.debugging.debug_model(normal + C.assign(counter, counter + 1), io.StringIO(), io.StringIO())
    model.grad({x: [[1], [5]]}, model.parameters)
    assert (mean.value.tolist(), counter.value.tolist()) == ([3], 1)
