"""worker.py MODEL BATCH THREADS [channels_last] [compile]: PyTorch's side of compare.py."""

import importlib
import itertools
import math
import sys
import time
from pathlib import Path

import torch

BATCHES = 8


def main(name: str, batch: int, threads: int, settings: list[str]) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "spec" / "pytorch"))
    torch.set_num_threads(threads)
    torch.manual_seed(1)
    order = torch.channels_last if "channels_last" in settings else torch.contiguous_format
    model = importlib.import_module("cot_models").build(name).to(memory_format=order)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, weight_decay=1e-5, fused=True)
    side = 6 if name == "okamura" else 10
    batches = itertools.cycle(
        [
            (torch.randn(batch, 2, 10, 10).contiguous(memory_format=order), torch.randn(batch, 1, side, side))
            for _ in range(BATCHES)
        ]
    )

    def eager_loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(model(inputs), targets)

    # With fullgraph, a part that cannot be compiled is an error and not a quiet return to eager mode.
    compute_loss = torch.compile(eager_loss, fullgraph=True, dynamic=False) if "compile" in settings else eager_loss

    def timed_step() -> float:
        inputs, targets = next(batches)
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = compute_loss(inputs, targets)
        loss.backward()
        optimizer.step()
        value = loss.item()
        seconds = time.perf_counter() - start
        if not math.isfinite(value):
            sys.exit("the loss is not finite")
        return seconds

    parameters = sum(parameter.numel() for parameter in model.parameters())
    print(f"{parameters} PyTorch {torch.__version__} ({torch.backends.cpu.get_cpu_capability()})", flush=True)
    for request in sys.stdin:
        print(*[timed_step() for _ in range(int(request))], flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
