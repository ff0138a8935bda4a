import warnings

import pytest

SHAPES = {"residual network of 14 convolutions": (4, 3, 224, 224), "LSTM 128-256 x2 both ways": (16, 50, 128)}


def networks(nn):
    class Block(nn.Sequential):
        def __init__(self, width):
            halves = [[nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)] for _ in range(2)]
            super().__init__(*halves[0], nn.ReLU(), *halves[1])

        def forward(self, x):
            return (x + super().forward(x)).relu()

    class States(nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0]

    stem = [nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1), Block(64), Block(64)]
    stages = [layer for width in (128, 256, 512) for layer in (nn.Conv2d(width // 2, width, 3, 2, 1), Block(width))]
    residual = nn.Sequential(*stem, *stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    return [
        (residual, {0: "batch"}),
        (States(128, 256, 2, batch_first=True, bidirectional=True), {0: "batch", 1: "time"}),
    ]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    torch, paths = pytest.importorskip("torch"), {}
    for (name, shape), (module, axes) in zip(SHAPES.items(), networks(torch.nn), strict=True):
        paths[name] = str(tmp_path_factory.mktemp("onnx") / "model.onnx")
        options = {"input_names": ["x"], "dynamic_axes": {"x": axes}, "dynamo": False}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module.eval(), (torch.zeros(shape),), paths[name], **options)
    return paths


@pytest.mark.parametrize("work", ["evaluate", "load_and_evaluate"])
@pytest.mark.parametrize("name", SHAPES)
def test_imported(compare, files, name, work):
    title = f"ONNX file, {name}, {SHAPES[name][0]} at once: {work.replace('_', ' ')}"
    compare(title, ["onnxruntime"], f"onnx_files.{work}", files[name], SHAPES[name], rounds=5)
