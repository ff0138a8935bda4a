"""Files that PyTorch has exported, imported by cntkpy or run by ONNX Runtime."""

from workloads import uniform


def opener(peer, path):
    """Gives a function that opens the file and returns one that evaluates it."""
    if peer == "cntkpy":
        import cntkpy

        return lambda: cntkpy.load_model(path).eval
    import onnxruntime

    def opened():
        session = onnxruntime.InferenceSession(path)
        return lambda x: session.run(None, {"x": x})

    return opened


def evaluate(peer, path, shape):
    run, x = opener(peer, path)(), uniform(*shape)
    return lambda: run(x)


def load_and_evaluate(peer, path, shape):
    opened, x = opener(peer, path), uniform(*shape)
    return lambda: opened()(x)
