"""worker.py DEVICE [channels_last] [compile] [graphs]: PyTorch's side of speed.py, which describes the exchange."""

import gc
import math
import sys
import time
from functools import cached_property

import torch
from task import Step, Task


def as_graph(step: Step, inputs: torch.Tensor, targets: torch.Tensor) -> Step:
    """Captures the whole step, the optimiser included, after the warm-up on a side stream that PyTorch asks for."""
    inputs, targets = inputs.clone(), targets.clone()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(inputs, targets)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    torch.cuda.reset_peak_memory_stats()
    with torch.cuda.graph(graph):
        loss = step(inputs, targets)

    def replay(new_inputs: torch.Tensor, new_targets: torch.Tensor) -> torch.Tensor:
        inputs.copy_(new_inputs)
        targets.copy_(new_targets)
        graph.replay()
        return loss

    return replay


class Job:
    def __init__(self, name: str, batch: int, precision: str, device: str, settings: list[str]) -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        torch.manual_seed(1)
        self.task = Task(name, batch, "channels_last" in settings, device)
        self.precision, self.device, self.compiled = precision, device, "compile" in settings
        self.graphs = "graphs" in settings and device == "cuda"
        # cuDNN's search happens now, while no other worker uses the GPU. Its workspaces should not count as memory.
        self.loss(compiled=False)(*next(self.task.batches)).backward()
        if device == "cuda":
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()

    def loss(self, compiled: bool) -> Step:
        compute = self.task.loss(compiled)
        if self.precision != "bfloat16":
            return compute
        autocast = torch.autocast(self.device, torch.bfloat16, cache_enabled=not self.graphs)
        mixed: Step = autocast(compute)
        return mixed

    @cached_property
    def step(self) -> Step:
        step = self.task.training(self.loss(self.compiled), capturable=self.graphs)
        return as_graph(step, *next(self.task.batches)) if self.graphs else step

    def seconds_a_step(self, steps: int) -> float:
        step, batches, start = self.step, self.task.batches, time.perf_counter()
        for _ in range(steps):
            loss = step(*next(batches))
        if not math.isfinite(loss.item()):
            sys.exit("the loss is not finite")
        return (time.perf_counter() - start) / steps


def main(device: str, settings: list[str]) -> None:
    print(f"PyTorch {torch.__version__} (cuDNN {torch.backends.cudnn.version()})", flush=True)
    job = None
    for request in sys.stdin:
        words = request.split()
        if len(words) == 3:
            job = None
            if "compile" in settings:
                torch.compiler.reset()
            gc.collect()
            job = Job(words[0], int(words[1]), words[2], device, settings)
            print(job.task.parameters, flush=True)
        elif words == ["memory"]:
            print(torch.cuda.max_memory_allocated() / 1e6 if device == "cuda" else 0, flush=True)
        elif job:
            print(job.seconds_a_step(int(request)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
