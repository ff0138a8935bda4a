"""Each public operation and layer goes to ONNX and back, or is refused by name."""

import importlib
from pathlib import Path

import pytest
from onnx_runs import check_export, check_return, dense

import cntkpy as C

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[1] / "models")
    runs = importlib.import_module("model_runs")
    CASES = importlib.import_module("model_cases").cases(C)

RANDOM = {kind + ending for kind in ("uniform", "normal", "gumbel", "bernoulli") for ending in ("", "_like")}
REFUSED = {"edit_distance", "forward_backward", "lambda_rank", "nce", "ndcg", "negative_samples", "random_sample"}
# The first counts the batch; the others have an input of which only the shape matters, and which reading drops.
ONE_WAY = {"eye_like", "crop_manual", "crop_ancestors"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", sorted(CASES.keys() - RANDOM))
def test_public_operations(name, tmp_path):
    function, path = C.as_composite(CASES[name]()), tmp_path / "model.onnx"
    if name in REFUSED:
        with pytest.raises(ValueError, match=r"^\w+ of .* cannot be exported to ONNX"):
            function.save(path)
        return
    given = {x: runs.data_for(x) for x in function.arguments}
    data = {x: list(map(dense, value)) if x.has_sequence_axis() else dense(value) for x, value in given.items()}
    check_export(function, data, path)
    if name not in ONE_WAY:
        check_return(function, data, path)
