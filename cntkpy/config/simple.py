"""The SimpleNetworkBuilder: a stack of layers from a few keys. It writes NDL, with CNTK's names and order of seeds."""

from dataclasses import replace
from math import inf

from cntkpy._formats.config import Config, Text, Value
from cntkpy.config.ndl import Settings, build
from cntkpy.config.network import Network

MAX_LAYERS = 1000

_ACTIVATIONS = "Sigmoid", "Tanh", "RectifiedLinear", "None"
_LOSSES = "CrossEntropyWithSoftmax", "SquareError"


def _finite(value: Value) -> float:
    if abs(number := value.as_float()) == inf:
        raise value.error("must be finite")
    return number


class _Script:
    """Nodes go by numbered variables, since names such as ``W0*features`` are not NDL's."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.statements: list[str] = []
        self.names: dict[str, str] = {}
        listed = config["layerSizes"]
        self.sizes = [size.as_int(1) for size in listed.as_array()]
        if not 2 <= len(self.sizes) <= MAX_LAYERS:
            raise listed.error(f"needs from 2 to {MAX_LAYERS} sizes, the input's first and the output's last")
        self.hidden = len(self.sizes) - 2
        self._activations = config.get("layerTypes", "Sigmoid").as_schedule()
        kind = "uniform" if config.get("uniformInit", True).as_bool() else "gaussian"
        self._random = f"init={kind}, initValueScale={_finite(config.get('initValueScale', 1))}"
        self._recurrent = [layer.as_int(0) for layer in config.get("recurrentLayer", []).as_array() if str(layer)]

    def has(self, key: str) -> bool:
        return self.config.get(key, False).as_bool()

    def add(self, call: str, name: str = "", variable: str = "") -> str:
        variable = variable or f"AutoName{len(self.statements)}"
        self.statements.append(f"{variable} = {call}")
        if name:
            self.names[variable] = name
        return variable

    def weights(self, name: str, rows: int, columns: int) -> str:
        return self.add(f"Parameter({rows}, {columns}, {self._random})", name)

    def bias(self, name: str, rows: int, value: float = 0) -> str:
        return self.add(f"Parameter({rows}, 1, init=fixedValue, value={value})", name)

    def past(self, variable: str, size: int) -> str:
        initial = _finite(self.config.get("defaultHiddenActivity", 0.1))
        return self.add(f"PastValue({size}, {variable}, defaultHiddenActivity={initial})")

    def activation(self, x: str, layer: int) -> str:
        kind = self._activations[layer].as_choice(*_ACTIVATIONS)
        return f"{'Pass' if kind == 'None' else kind}({x})"

    def dropped(self, x: str, name: str = "") -> str:
        return self.add(f"Dropout({x})", name) if self.has("addDropoutNodes") else x

    def is_recurrent(self, number: int) -> bool:
        """As in CNTK, a listed layer that is passed over hides those after it."""
        is_next = self._recurrent[:1] == [number]
        self._recurrent = self._recurrent[is_next:]
        return is_next

    def features(self, is_sparse: bool) -> str:
        x = self.add(f"{'Sparse' * is_sparse}Input({self.sizes[0]}, tag=feature)", "features")
        if not self.has("applyMeanVarNorm"):
            return x
        mean, factor = self.add(f"Mean({x})", "MeanOfFeatures"), self.add(f"InvStdDev({x})", "InvStdOfFeatures")
        return self.add(f"PerDimMVNorm({x}, {mean}, {factor})", "MVNormalizedFeatures")

    def plain_layer(self, x: str, layer: int) -> str:
        rows = self.sizes[layer + 1]
        weights, bias = self.weights(f"U{layer}", rows, self.sizes[layer]), self.bias(f"B{layer}", rows)
        return self.add(self.activation(f"Plus(Times({weights}, {x}), {bias})", layer))

    def scores(self, x: str) -> str:
        return self.add(f"Times({self.weights(f'W{self.hidden}', self.sizes[-1], self.sizes[-2])}, {x})", "outputs")

    def finish(self, scores: str, loss_name: str = "", metric_name: str = "") -> None:
        labels = self.add(f"Input({self.sizes[-1]}, tag=label)", "labels")
        loss = self.config["trainingCriterion"].as_choice(*_LOSSES)
        metric = self.config["evalCriterion"].as_choice("ClassificationError", "ErrorPrediction", *_LOSSES)
        node = self.add(f"{loss}({labels}, {scores}, tag=criterion)", loss_name or loss)
        if metric != loss:
            name = metric if metric in _LOSSES else "EvalClassificationError"
            node = self.add(f"{metric}({labels}, {scores})", metric_name or name)
        self.add(f"({node})", variable="EvalNodes")
        self.add(f"Softmax({scores})", "PosteriorProb")
        if self.has("needPrior"):
            prior = self.add(f"Log({self.add(f'Mean({labels})', 'Prior')})", "LogOfPrior")
            likelihood = self.add(f"Minus({scores}, {prior})", "ScaledLogLikelihood")
            scores = scores if loss_name else likelihood
        self.add(f"({scores})", variable="OutputNodes")


def _feed_forward(script: _Script) -> None:
    x = script.features(script.has("sparseInput"))
    for layer, (columns, rows) in enumerate(zip(script.sizes, script.sizes[1:], strict=False)):
        is_last = layer == script.hidden
        product = f"W{layer}*" + (f"H{layer - is_last}" if layer or is_last else "features")
        x = script.add(f"Times({script.weights(f'W{layer}', rows, columns)}, {x})", product)
        x = script.add(f"Plus({x}, {script.bias(f'B{layer}', rows)})", "HLast" if is_last else f"{product}+B{layer}")
        if not is_last:
            x = script.dropped(script.add(script.activation(x, layer), f"H{layer + 1}"), f"DropH{layer + 1}")
    script.finish(x)


def _simple_recurrent(script: _Script) -> None:
    x = script.features(True)
    for layer, size in enumerate(script.sizes[1:-1]):
        if script.is_recurrent(layer + 1):
            forward, back = (
                script.weights(f"U{layer}", size, script.sizes[layer]),
                script.weights(f"W{layer}", size, size),
            )
            total = f"Plus(Times({forward}, {x}), Times({back}, {script.past(f'H{layer + 1}', size)}))"
            x = script.add(script.activation(total, 0), variable=f"H{layer + 1}")
        else:
            x = script.plain_layer(x, layer)
        x = script.dropped(x)
    script.finish(script.scores(x), "criterion", "eval")


def _lstm_layer(script: _Script, x: str, number: int, columns: int, size: int) -> str:
    """With peepholes. A gate that the config holds constant is left out, but takes its seeds."""
    titles = {"I": "Input", "F": "Forget", "O": "Output"}
    weights = {f"X{part}": script.weights(f"WX{part}{number}", size, columns) for part in "OIFC"}
    for name in "HI", "CI", "HF", "CF", "HO", "CO", "HC":
        weights[name] = script.weights(f"W{name}{number}", size, size if name[0] == "H" else 1)
    output, cell = f"Output{number}", f"Cell{number}"
    old_output, old_cell = script.past(output, size), script.past(cell, size)

    def summed(part: str, bias: float = 0) -> str:
        total = f"Plus(Times({weights['X' + part]}, {x}), {script.bias(f'b{part.lower()}{number}', size, bias)})"
        return f"Plus({total}, Times({weights['H' + part]}, {old_output}))"

    def gated(value: str, part: str, seen: str) -> str:
        if script.has(f"const{titles[part]}GateValue"):
            return value
        total = summed(part, _finite(script.config.get(f"{titles[part]}GateInitVal", -1)))
        gate = script.activation(f"Plus({total}, DiagTimes({weights['C' + part]}, {seen}))", 0)
        return f"ElementTimes({gate}, {value})"

    kept, added = gated(old_cell, "F", old_cell), gated(f"Tanh({summed('C')})", "I", old_cell)
    script.add(f"Plus({kept}, {added})", variable=cell)
    return script.dropped(script.add(gated(f"Tanh({cell})", "O", cell), variable=output))


def _lstm(script: _Script) -> None:
    x, sizes = script.features(script.has("sparseInput")), script.sizes
    order = script.config.get("lookupTableOrder", 0)
    words = order.as_int(0)
    first = int(words > 0)
    if script.hidden <= first:
        raise script.config["layerSizes"].error("has no size for the LSTM")
    if words and sizes[0] % words:
        raise order.error(f"must divide the input's size, {sizes[0]}")
    if words:
        table = script.weights("E0", sizes[1], sizes[0] // words)
        x = script.dropped(script.add(f"LookupTable({table}, {x})", "LookupTable"))
    x = _lstm_layer(script, x, 0, sizes[first] * (words or 1), sizes[first + 1])
    for layer in range(first + 1, script.hidden):
        is_lstm = script.is_recurrent(layer)
        x = _lstm_layer(script, x, layer, sizes[layer], sizes[layer + 1]) if is_lstm else script.plain_layer(x, layer)
        x = script.dropped(x)
    script.finish(script.scores(x))


_KINDS = {"SIMPLENET": _feed_forward, "SIMPLERNN": _simple_recurrent, "LSTM": _lstm}


def simple_network(config: Config, settings: Settings) -> Network:
    script = _Script(config)
    _KINDS[config.get("rnnType", "SIMPLENET").as_choice(*_KINDS)](script)
    network = build([Text.at(line, config.location) for line in script.statements], settings, config.location)

    def final(name: str) -> str:
        return script.names.get(name, name)

    for variable in network.variables:
        variable.name = final(variable.name)
    return replace(
        network,
        names={final(name): variables for name, variables in network.names.items()},
        operations={final(name): (kind, *map(final, rest)) for name, (kind, *rest) in network.operations.items()},
    )
