import pytest
from workloads import command


@pytest.mark.parametrize(("sizes", "batch", "samples"), [([2, 50, 50, 2], 25, 10000), ([784, 200, 10], 64, 30000)])
def test_whole_run(compare, tmp_path, sizes, batch, samples):
    command.write_job(tmp_path, sizes, batch, samples)
    title = f"Train and test {'-'.join(map(str, sizes))} by a config, {command.EPOCHS} epochs of {samples:,}"
    compare(title, ["cntk"], "command.whole_run", str(tmp_path), sizes, batch, samples, rounds=3)


def test_start_up(measure, tmp_path):
    command.write_job(tmp_path, [2, 2], 1, 1)
    title = "Run a config on one sample, in a new process"
    measure(title, "cntkpy", "command.process", f"configFile={tmp_path}/job.cntk", rounds=5)
