def test_step(compare):
    compare(
        "Train ATIS tagger, one minibatch of 70 words", ["cntk", "torch", "torch packed", "jax"], "atis.step", rounds=5
    )


def test_whole_run(compare, data_folder):
    compare(
        "Train and test ATIS tagger from CTF, 4 sweeps", ["cntk"], "atis.whole_run", f"{data_folder}/atis", rounds=1
    )
