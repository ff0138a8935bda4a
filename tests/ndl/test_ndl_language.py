import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cntkpy as C
from cntkpy.config import ConfigError, network_from_config, network_from_ndl

MACROS = """
# Every way to write a macro.
Affine(x, rows)
{
    W = Parameter(rows, 0)
    b = Parameter(rows, 1, init = fixedValue, value = 0.5)
    z = Plus(Times(W, x), b);
}
Layer(x, rows) = [ Affine = Affine(x, rows); out = Sigmoid(Affine) ]
Twice(x) = Plus(x, x)
Quadruple(x) = { Twice(Twice(x)) }
Classifier(x, truth, classes) [
    Classifier = CrossEntropyWithSoftmax(truth, scores)
    scores = Affine(x, classes)
]
"""
SCRIPT = """
width = 3
features = Input(width, tag="feature")
labels = Input($classes$, tag=label)
hidden = Layer(features, 4)
loss = Classifier(hidden, labels, $classes$, tag=criteria)
errors = ErrorPrediction(labels, LOSS.scores, tag=Eval)
OutputNodes = (loss.scores.z, hidden)
"""


def value(script, x, name="y"):
    network = network_from_ndl(f"x = Input({len(x[0])}, tag=feature)\n{script}")
    return network[name].eval({network["x"]: [np.array(x, np.float32)]})[0].tolist()


def names(nodes):
    return [node.name for node in nodes]


def check_classifier(network):
    groups = network.features, network.labels, network.criteria, network.evaluation, network.outputs
    assert list(map(names, groups)) == [
        ["features"],
        ["labels"],
        ["loss.Classifier"],
        ["errors"],
        ["loss.scores.z", "hidden.out"],
    ]
    weights = [network[name].value for name in ("hidden.affine.w", "loss.scores.W")]
    x = np.array([[1, 2, 3], [0, -1, 5]], np.float32)
    expected = 1 / (1 + np.exp(-(x @ weights[0] + 0.5))) @ weights[1] + 0.5
    np.testing.assert_allclose(network.outputs[0].eval([x])[0], expected, rtol=1e-6)
    assert weights[1].tolist() == C.parameter((4, 2), C.uniform(float(np.float32(0.05)), seed=2)).value.tolist()


def test_building_twice_gives_the_same_network():
    for _ in range(2):
        check_classifier(network_from_ndl(MACROS + SCRIPT, classes=2))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "builder",
    [
        r"NDLNetworkBuilder = [ ndlMacros = $dir$\macros.ndl+$dir$\empty.ndl; networkDescription = $dir$\plain.ndl ]",
        'ndlMacros = "ndl/macros.ndl"\nNDLNetworkBuilder = [ networkDescription = ndl/plain.ndl ]',
        "NDLNetworkBuilder = [ networkDescription = ndl/sections.ndl; run = net ]",
        f"library = [{MACROS}]\nNDLNetworkBuilder = [ load = library; run = body; body = [{SCRIPT}] ]",
        f"run = NDLNetworkBuilder\nNDLNetworkBuilder = [ ndlMacros = ndl/macros.ndl {SCRIPT}]",
        f"NDLNetworkBuilder = [\ninclude = ndl/macros.ndl {SCRIPT}]",
    ],
    ids=range(6),
)
def test_every_way_to_find_the_script(tmp_path, monkeypatch, builder, newline):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ndl").mkdir()
    files = {
        "ndl/macros.ndl": MACROS,
        "ndl/empty.ndl": "",
        "ndl/plain.ndl": SCRIPT,
        "ndl/sections.ndl": f"load = a:b\nrun = bad\nb = [ ]\na = [{MACROS}]\nNET = [{SCRIPT}]\nbad = [ x = F() ]",
        "job.cntk": f"classes = 2\ndir = .\\ndl\n{builder}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, "utf-8-sig" if newline == "\r\n" else "utf-8", newline=newline)
    check_classifier(network_from_config("job.cntk"))
    check_classifier(network_from_ndl("ndl/plain.ndl", ndlMacros=["ndl/macros.ndl"], classes=2))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("y = Plus(x, Constant(-1))", [[1], [2]]),
        ("y = Scale(Const(.5), x)", [[1], [1.5]]),
        ("y = Minus(x, 1e1)", [[-8], [-7]]),
        ("y = later; later = last; last = Negate(x)", [[-2], [-3]]),
        ("n = 2; m = N; y = RowRepeat(x, m)", [[2, 2], [3, 3]]),
        (MACROS + "y = Quadruple(x)", [[8], [12]]),
        ("M(a, unused) = [ t = Plus(a, x) ]; y = M(x, 1)", [[4], [6]]),
        (
            "M(a) = [ m = Exp(x); t = Abs(a.m) ]; N() = [ m = Negate(x); z = Exp(x) ]; n = N(); o = M(n); y = o.t",
            [[2], [3]],
        ),
        ("M(a) = Scale(Constant(by), a); y = M(x, by=3)", [[6], [9]]),
        ('v = 4; y = Times(w, x); w = Parameter(1, 1, INIT=FIXEDVALUE, value="v", whatever=so)', [[8], [12]]),
        ("y = Plus(x, PastValue(1, 1, y, defaultHiddenActivity=1))", [[3], [6]]),
        ("y = Plus(x, FutureValue(0, y, defaultHiddenActivity=0))", [[5], [3]]),
        (
            "y = PastValue(0, s, defaultHiddenActivity=7); s = Plus(x, PastValue(1, s, defaultHiddenActivity=0))",
            [[7], [2]],
        ),
        ("Step(a, old) = Plus(a, Delay(1, old, defaultHiddenActivity=0)); y = Step(x, y)", [[2], [5]]),
        ("y = Scale(L1Reg(w), x); w = Parameter(3, 0, init=fixedValue, value=2); z = Times(w, x)", [[12], [18]]),
    ],
)
def test_statements(script, expected):
    assert value(script, [[2], [3]]) == expected


def test_tags_come_before_lists_and_repeats_are_dropped():
    network = network_from_ndl("""
        OutputNodes = (b, output, b)
        FeatureNodes = x
        x = Input(1, tag=multiSeq)
        b = Abs(Exp(x, tag="output"))
        output = Negate(x, tag=output)
        EvalNodes = ()""")
    assert (names(network.outputs), names(network.features)) == (["unnamed0", "output", "b"], ["x"])
    assert repr(network) == "Network(features=['x'], outputs=['unnamed0', 'output', 'b'])"


def test_inputs_on_axes_of_their_own():
    network = network_from_ndl("a = Input(2, 1, tag=feature); b = Input(2, 3, dynamicAxis=words); c = Image(4, 5, 3)")
    assert [x.shape for x in network.inputs] == [(2,), (3, 2), (5, 4, 3)]
    assert network["a"].dynamic_axes == network["c"].dynamic_axes != network["b"].dynamic_axes


@pytest.mark.parametrize(
    ("script", "line", "complaint"),
    [
        ("y = Sigmod(x)", 2, "unknown function or macro 'Sigmod'; did you mean Sigmoid"),
        ("y = Later(x)\nLater(a) = Abs(a)", 2, "'Later'; a macro must be defined before"),
        ("\ny = Plus(x)", 3, r"y = Plus\(...\): Plus takes \(a, b\), but got 1 argument$"),
        ("y = Abs(x, x)", 2, "but got 2 arguments"),
        ("M(a, b) = Plus(a, b)\ny = M(x)", 3, r"M takes 2 arguments \(a, b\), not 1"),
        ("y = Plus(x,\n  nothing)", 3, "'nothing' is not defined"),
        ("M(a) = [\n z = Abs(q) ]\ny = M(x)", 3, r"'q' is not defined \(in y\)"),
        ("y = nothing", 2, "'nothing' is not defined"),
        ("y = Abs(x.inner)", 2, "'x.inner' is not defined"),
        ("OutputNodes = (x,\n z)", 3, "'z' is not defined"),
        ("y = Abs(x) + 1", 2, "expected a number, a name, a call or a list"),
        ("a = b\nb = a", 2, "'b' is circular"),
        ("a = a.b", 2, "is circular"),
        ("M(a) = [ M = a ]\ny = M(y)", 3, "y is circular"),
        ("a = Abs(b)\nb = Exp(a)", 2, "is circular, with no PastValue or FutureValue on the way: a -> b -> a"),
        ("y = Abs(p)\np = PastValue(2, y)", 3, "no input feeds its loop"),
        ("y = Reshape(x, 3)", 2, "3 rows are not a multiple or a divisor"),
        ("y = Plus(x, Abs(x)", 2, r"'\(' after 'Plus' is never closed"),
        ("y = Abs(x))", 2, "closes nothing"),
        ("M(a) = M(a)\ny = M(x)", 2, "the macro M is recursive: M -> M"),
        ("A(a) = B(a)\nB(a) = A(a)\ny = A(x)", 3, "recursive: A -> B -> A"),
        ("M(a) = Abs(a)\nm(a) = Exp(a)", 3, "defined twice; first at .*line 2"),
        ("M(a) = [ N(b) = Abs(b) ]", 2, "cannot be defined inside another"),
        ("M(a) = [ b = a ]\ny = M(x)", 2, "has no result"),
        ("M(1) = Abs(x)", 2, "must be a name"),
        ("X = Abs(x)", 2, "'X' is assigned twice"),
        ("mean = Abs(x)", 2, "mean is the name of a function"),
        ("M(scale) = Abs(x)\ny = M(1)", 2, "scale is the name of a function"),
        ("y = Parameter(n)\nn = 3", 2, "'n' is used before its definition"),
        ("n = 3\nM(a) = Parameter(n)\ny = M(x)", 3, "'n' is a top-level value"),
        ("y = Abs(x, tag=result)", 2, "unknown tag 'result'"),
        ("y = Parameter(2.5)", 2, "argument 1 must be a whole number"),
        ("y = Parameter(x)", 2, "argument 1 must be a number, not 'x'"),
        ("y = Parameter(1e9, 1e9)", 2, "a shape has at most"),
        ("y = Parameter(2, init=xavier)", 2, "init must be one of uniform, gaussian"),
        ("y = Parameter(2, init=)", 2, "the option init of Parameter has no value"),
        ("y = Parameter(2, init=fromFile, initFromFilePath=absent.txt)", 2, "absent.txt"),
        ("w = Parameter(2, 0)\ny = Abs(w)", 2, "w = .* nothing that uses it determines the size"),
        ("y = Times(Parameter(4, 3), x)", 2, r"a matrix \[4 x 3\] cannot multiply \[2\]"),
        ("y = RowSlice(1, 2, x)", 2, "rows 1 to 2 are not all in x"),
        ("y = PastValue(3, x)", 2, "declared with 3 rows, but x has 2"),
        ("y = RowStack(x, p)\np = PastValue(2, y)", 3, "declared with 2 rows, but y has 4"),
        ("y = Plus(x, $size$)", 2, r"\$size\$ is not defined"),
        ("net = [ y = Abs(x) ]", 2, "net is a section"),
        ("run = absent", 2, "no section named 'absent'"),
        ("y", 2, "expected name = value"),
    ],
)
def test_a_fault_names_its_file_line_and_cause(tmp_path, script, line, complaint):
    path = tmp_path / "faulty.ndl"
    path.write_text(f"x = Input(2, tag=feature)\n{script}")
    with pytest.raises(ConfigError, match=f"faulty.ndl, line {line}: .*{complaint}"):
        network_from_ndl(path)


def test_a_script_needs_a_feature_and_its_files():
    with pytest.raises(ConfigError, match="no feature node"):
        network_from_ndl("x = Input(2)")
    with pytest.raises(ConfigError, match=r"line 2: cannot read .*absent\.ndl"):
        network_from_config("\nNDLNetworkBuilder = [ networkDescription = absent.ndl ]")


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("y = " + "Abs(" * 500 + "x" + ")" * 500, "deeper than the limit of 100"),
        ("".join(f"M{i + 1}(a) = M{i}(a)\n" for i in range(500)) + "y = M500(x)", "deeper than the limit of 100"),
        ("".join(f"M{i + 1}(a) = M{i}(M{i}(a))\n" for i in range(40)) + "y = M40(x)", "limit of 250,000 terms"),
        ("".join(f"a{i} = a{i + 1}\n" for i in range(2000)), "limit of 200 other names"),
        ("a" * 2000 + " = Abs(x)", "limit of 1000 characters"),
    ],
    ids=range(5),
)
def test_limits(script, complaint):
    with pytest.raises(ConfigError, match=complaint):
        network_from_ndl(f"x = Input(2, tag=feature)\nM0(a) = Abs(a)\n{script}")


def test_a_deep_network_in_either_order_needs_no_recursion():
    steps = [f"h{i + 1} = Plus(h{i}, x)" for i in range(1100)]
    assert value("\n".join(["y = h1100", *steps[::-1], "h0 = Pass(x)"]), [[1]]) == [[1101]]


PIECES = "x y M M.t y.t 0 2 -1 = = ( ) ( ) , ; [ ] { } Plus Times Parameter PastValue RowSlice Mean tag output"
SOUND = """x = Input ( 2 , tag = feature ) ; M ( a ) = [ w = Parameter ( 2 , 0 ) ; t = Times ( w , a ) ] ;
    p = PastValue ( 2 , y ) ; y = M ( Plus ( x , p ) , tag = output )"""


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(0, 60), st.integers(0, 2), st.sampled_from([*PIECES.split(), '"', "\n", ""])), max_size=3
    )
)
def test_damaged_scripts_build_or_get_a_config_error(edits):
    words = SOUND.split()
    for position, count, piece in edits:
        words[position : position + count] = [piece]
    try:
        network = network_from_ndl(" ".join(words))
    except ConfigError as error:
        assert str(error).startswith("NDL text")
    else:
        assert network.features
