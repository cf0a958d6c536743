"""worker.py [ddp] [pinned] [onnx]: PyTorch's worker for contest.py. It keeps every job of the latest model.

A job is MODEL BATCH and any of the words infer, channels_last, compile and, with `ddp`, tuned.
With `onnx`, ONNX Runtime does the inference.
With `ddp` it is rank 0 of two for scaling.py, and starts the other, which ends when this one does.
"""

import gc
import importlib
import math
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from datetime import timedelta

import torch
from task import Task
from torch import distributed

RANK = int(os.environ.get("PEER_RANK", "0"))
PATIENCE = timedelta(hours=2)  # rank 1 waits while the other contestants warm up
Run = Callable[[], object]


def join_ranks(pinned: bool) -> None:
    # They meet in a file without a name, since workers are killed and could not remove one.
    if RANK > 0:
        meeting = int(os.environ["PEER_MEETING"])
    else:
        meeting, path = tempfile.mkstemp()
        os.unlink(path)
        variables, nothing = os.environ | {"PEER_RANK": "1", "PEER_MEETING": str(meeting)}, subprocess.DEVNULL
        subprocess.Popen([sys.executable, *sys.argv], stdin=nothing, stdout=nothing, env=variables, pass_fds=[meeting])
    store = distributed.FileStore(f"/proc/self/fd/{meeting}", 2)
    if pinned:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[RANK]])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", store=store, rank=RANK, world_size=2, timeout=PATIENCE)


def requests() -> Iterator[list[str]]:
    """The words of each line that rank 0 reads."""
    while True:
        line = [sys.stdin.readline()]
        if distributed.is_initialized():
            distributed.broadcast_object_list(line, 0)
        if not line[0]:
            return
        yield line[0].split()


def training(task: Task, settings: tuple[str, ...]) -> Run:
    if distributed.is_initialized():
        tuned = "tuned" in settings
        task.model = torch.nn.parallel.DistributedDataParallel(
            task.model, gradient_as_bucket_view=tuned, static_graph=tuned, forward_sync_buffers=not tuned
        )
    step = task.training(task.loss("compile" in settings))

    def run() -> None:
        if not math.isfinite(step(*next(task.batches)).item()):
            sys.exit("the loss is not finite")

    return run


def inference(task: Task) -> Run:
    model, batches = task.model.eval(), task.batches
    if "onnx" in sys.argv:
        run: Run = importlib.import_module("onnx_peer").inference(task)
        return run
    return lambda: model(next(batches)[0])


class Job:
    def __init__(self, name: str, batch: str, *settings: str) -> None:
        torch.manual_seed(1 + RANK)
        task, self.infers = Task(name, int(batch), "channels_last" in settings), "infer" in settings
        self.parameters = task.parameters
        self.run = inference(task) if self.infers else training(task, settings)
        self.seconds(1)

    def seconds(self, count: int) -> list[float]:
        seconds = []
        with torch.inference_mode(self.infers):
            for _ in range(count):
                start = time.perf_counter()
                self.run()
                seconds.append(time.perf_counter() - start)
        return seconds


def main(words: list[str]) -> None:
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    if "ddp" in words:
        join_ranks("pinned" in words)
    version = f"PyTorch {torch.__version__} ({torch.backends.cpu.get_cpu_capability()})"
    print(importlib.import_module("onnx_peer").VERSION if "onnx" in words else version, flush=True)
    jobs: dict[tuple[str, ...], Job] = {}
    for count, *job in requests():
        if int(count) > 0:
            print(*jobs[tuple(job)].seconds(int(count)), flush=True)
            continue
        if any(other[0] != job[0] for other in jobs):
            jobs.clear()
            torch.compiler.reset()
            gc.collect()
        try:
            jobs[tuple(job)] = Job(*job)
            print(jobs[tuple(job)].parameters, flush=True)
        except Exception as error:  # one setting's failure should not cost the others their figures
            print("failed:", traceback.format_exception_only(error)[0].splitlines()[0], flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
