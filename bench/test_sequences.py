import pytest


@pytest.fixture
def run(measure):
    def run(title, peer, function, *arguments):
        if peer.startswith("cntk"):
            return measure(title, peer, f"sequences.{function}", peer, *arguments)
        return measure(title, "torch", f"sequences_torch.{function}", *arguments)

    return run


@pytest.mark.parametrize("peer", ["cntkpy", "cntk", "torch"])
@pytest.mark.parametrize("form", [(69, 128, 64, 8, 12), (1000, 256, 128, 32, 40)], ids=str)
def test_train_attention(run, peer, form):
    title = "Train attention: {} words, LSTM {}, attention {}, {} sequences of up to {}".format(*form)
    run(title, peer, "train_attention", *form)


@pytest.mark.parametrize("peer", ["cntkpy", "cntk"])
@pytest.mark.parametrize("form", [(69, 128, 64, 1, 12), (1000, 256, 128, 32, 40)], ids=str)
def test_decode_greedily(run, peer, form):
    title = "Decode greedily: {} words, LSTM {}, attention {}, {} sequences of up to {}".format(*form)
    run(title, peer, "decode_greedily", *form)


@pytest.mark.parametrize("peer", ["cntkpy", "cntk", "torch"])
@pytest.mark.parametrize("form", [(133, 4, 200), (29, 32, 1000)], ids=str)
def test_ctc(run, peer, form):
    run("CTC with its gradient: {} classes, {} sequences of up to {}".format(*form), peer, "ctc_gradient", *form)


@pytest.mark.parametrize("peer", ["cntkpy", "cntk"])
@pytest.mark.parametrize("form", [(16, 4, 10), (256, 64, 100)], ids=str)
def test_select_steps(run, peer, form):
    run("Gather, slice and pool: width {}, {} sequences of up to {}".format(*form), peer, "select_steps", *form)


@pytest.mark.parametrize("peer", ["cntkpy", "torch", "torch packed"])
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_train_stack(run, peer, kind):
    packed = ["packed" in peer] * peer.startswith("torch")
    title = f"Train optimized_rnnstack 80-{kind} 200 x2 both ways, 16 sequences"
    run(title, peer, "train_stack", kind, 80, 200, 2, 16, 50, *packed)
