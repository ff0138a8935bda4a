import pytest

TRAINERS = ["cntk", "torch", "jax"]


@pytest.mark.parametrize("form", [(69, 128, 64, 8, 12), (1000, 256, 128, 32, 40)], ids=str)
def test_train_attention(compare, form):
    title = "Train attention: {} words, LSTM {}, attention {}, {} sequences of up to {}".format(*form)
    compare(title, TRAINERS, "sequences.train_attention", *form)


@pytest.mark.parametrize("form", [(69, 128, 64, 1, 12), (1000, 256, 128, 32, 40)], ids=str)
def test_decode_greedily(compare, form):
    title = "Decode greedily: {} words, LSTM {}, attention {}, {} sequences of up to {}".format(*form)
    compare(title, ["cntk"], "sequences.decode_greedily", *form)


@pytest.mark.parametrize("form", [(133, 4, 200), (29, 32, 1000)], ids=str)
def test_ctc(compare, form):
    title = "CTC with its gradient: {} classes, {} sequences of up to {}".format(*form)
    compare(title, TRAINERS, "sequences.ctc_gradient", *form)


@pytest.mark.parametrize("form", [(16, 4, 10), (256, 64, 100)], ids=str)
def test_select_steps(compare, form):
    title = "Gather, slice and pool: width {}, {} sequences of up to {}".format(*form)
    compare(title, ["cntk"], "sequences.select_steps", *form)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_train_stack(compare, kind):
    title = f"Train optimized_rnnstack 80-{kind} 200 x2 both ways, 16 sequences"
    compare(title, ["torch", "torch packed", "jax"], "sequences.train_stack", kind, 80, 200, 2, 16, 50)
