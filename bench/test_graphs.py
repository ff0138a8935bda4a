import pytest

pytestmark = pytest.mark.parametrize("peer", ["cntkpy", "cntk"])


@pytest.mark.parametrize(("width", "batch"), [(32, 16), (512, 256)])
def test_user_functions(measure, peer, width, batch):
    title = f"Train 3 layers of {width} with a sigmoid in Python, batch {batch}"
    measure(title, peer, "graphs.train_user_sigmoid", peer, width, batch)


@pytest.mark.parametrize("job", ["build", "clone"])
def test_graphs(measure, peer, job):
    measure(f"{job.capitalize()} a model of 50 layers", peer, f"graphs.{job}", peer, 50)
