import pytest


@pytest.mark.parametrize(("width", "batch"), [(32, 16), (512, 256)])
def test_user_functions(compare, width, batch):
    title = f"Train 3 layers of {width} with a sigmoid in Python, batch {batch}"
    compare(title, ["cntk"], "graphs.train_user_sigmoid", width, batch)


@pytest.mark.parametrize("job", ["build", "clone"])
def test_graphs(compare, job):
    compare(f"{job.capitalize()} a model of 50 layers", ["cntk"], f"graphs.{job}", 50)
