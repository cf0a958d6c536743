"""The work that is timed, in PyTorch: a model's twin on random batches. task.lua is dlrun's side."""

import importlib
import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from forms import form_of

sys.path.append(str(Path(__file__).resolve().parents[1] / "spec" / "pytorch"))
twins = importlib.import_module("twins")

BATCHES, CLASSES = 8, 10
Step = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Task:
    def __init__(self, name: str, batch: int, channels_last: bool, device: str = "cpu") -> None:
        self.form = form = form_of(name)
        order = torch.channels_last if channels_last and form.has_images else torch.contiguous_format
        self.model = twins.build(name).to(device, memory_format=order)
        self.parameters = sum(parameter.numel() for parameter in self.model.parameters() if parameter.requires_grad)
        self.inputs = [torch.randn(batch, *form.sample).to(device, memory_format=order) for _ in range(BATCHES)]
        targets = [
            torch.randn(batch, *form.target) if form.target else torch.randint(CLASSES, (batch,)) for _ in self.inputs
        ]
        if form.symbols:
            self.inputs = [torch.randint(form.symbols, (batch, *form.sample), device=device) for _ in self.inputs]
            targets = [torch.randint(form.symbols, (inputs.numel(),)) for inputs in self.inputs]
        self.batches = itertools.cycle(zip(self.inputs, [target.to(device) for target in targets], strict=True))

    def loss(self, compiled: bool) -> Step:
        model, criterion = self.model, getattr(torch.nn.functional, self.form.loss)

        def compute(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return criterion(model(inputs), targets)

        # With fullgraph, a part that cannot be compiled is an error and not a quiet return to eager mode.
        # DistributedDataParallel and nn.LSTM always break the graph.
        breaks = (torch.nn.parallel.DistributedDataParallel, torch.nn.LSTM)
        whole = not any(isinstance(module, breaks) for module in model.modules())
        return torch.compile(compute, fullgraph=whole, dynamic=False) if compiled else compute

    def training(self, compute_loss: Step, capturable: bool = False) -> Step:
        optimizer = torch.optim.Adam(
            self.model.parameters(), lr=1e-3, weight_decay=1e-5, fused=True, capturable=capturable
        )

        def step(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            optimizer.zero_grad()
            loss = compute_loss(inputs, targets)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step
