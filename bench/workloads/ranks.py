"""Another module's training workload on several ranks of one thread each, which `mpiexec` starts on this machine."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time

import workloads
from workloads import networks

ROUNDS, ROUND_SECONDS = 9, 0.25
VARIABLES = {"CNTKPY_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def job(*request):
    """The seconds that a step takes, and the bytes that a rank of cntkpy sends in it."""
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    with tempfile.TemporaryDirectory() as folder:
        script = [sys.executable, "-m", "workloads.ranks", folder, json.dumps(request)]
        launcher = [mpiexec, "-launcher", "fork", "-localhost", "127.0.0.1", "-n", str(request[1])]
        output = subprocess.check_output(launcher + script, env={**os.environ, **VARIABLES}, stdin=subprocess.DEVNULL)
    return json.loads(output.splitlines()[-1])


def step_seconds(*request):
    return job(*request)[0]


def join_cntkpy(bits):
    import cntkpy as C

    trainer, communicator = C.Trainer, C.mpi_communicator()
    C.Trainer = lambda model, criterion, learners: trainer(
        model, criterion, [C.data_parallel_distributed_learner(learner, 0, bits) for learner in learners]
    )
    return lambda number: communicator.gather(number)[0], lambda: communicator.bytes_sent


def join_torch(folder, rank, ranks):
    import torch
    from torch import distributed

    from workloads import networks_torch

    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    stepper, parallel = networks_torch.stepper, torch.nn.parallel.DistributedDataParallel
    networks_torch.stepper = lambda model, *rest: stepper(parallel(model, gradient_as_bucket_view=True), *rest)

    def of_first(number):
        tensor = torch.tensor(number)
        distributed.broadcast(tensor, 0)
        return tensor.item()

    return of_first, lambda: 0


def main(folder, peer, ranks, bits, workload, *arguments):
    rank, words_of = int(os.environ.get("PMI_RANK", "0")), networks.words_of
    networks.words_of = lambda lengths: [(words + 101 * rank) % networks.WORDS for words in words_of(lengths)]
    # One rank is the library's ordinary training, with nothing to pay for being able to have more.
    of_first, bytes_sent = (lambda number: number), (lambda: 0)
    if ranks > 1:
        of_first, bytes_sent = join_cntkpy(bits) if peer == "cntkpy" else join_torch(folder, rank, ranks)
    step = workloads.find(workload, peer)(*arguments)

    def seconds(calls):
        start = time.perf_counter()
        for _ in range(calls):
            step()
        return (time.perf_counter() - start) / calls

    seconds(2)
    before = bytes_sent()
    calls, sent = of_first(int(ROUND_SECONDS / seconds(1)) + 1), bytes_sent() - before
    median = statistics.median(seconds(calls) for _ in range(ROUNDS))
    if rank == 0:
        print(json.dumps([median, sent]))


if __name__ == "__main__":
    main(sys.argv[1], *json.loads(sys.argv[2]))
