import numpy as np
import pytest

from cntkpy.eval import ModelEvaluator


@pytest.mark.parametrize("name", ["01_OneHidden.dnn", "MC.dnn", "slu.forward.nobn.cmf"])
def test_cntks_own_files_are_served_step_by_step(shared_data, name):
    path = shared_data / "models" / name
    with np.load(f"{path}.io.npz") as file:
        recorded = dict(file)
    number, output = next((i, x) for i, x in enumerate(recorded["output_names"]) if recorded[f"output_{i}"].ndim)
    evaluator = ModelEvaluator.from_config({"modelPath": path, "outputNodeNames": output})
    evaluator.start()
    inputs = [recorded[f"input_{list(recorded['input_names']).index(x)}"] for x in evaluator.input_schema.names]
    starts = np.cumsum([0, *recorded["lengths"]])
    for step, expected in enumerate(recorded[f"output_{number}"]):
        [result] = evaluator.forward_pass([x[step] for x in inputs], reset=step in starts)
        np.testing.assert_allclose(result, expected.ravel(), rtol=1e-4, atol=1e-5)
