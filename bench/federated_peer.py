"""PyTorch's side of parts/federated.py: one client's training, and as a worker, a plain loop of FedAvg around it."""

import functools
import random
import sys
import time
from collections.abc import Callable
from typing import NamedTuple, TextIO

import torch
from task import CLASSES, twins

State = dict[str, torch.Tensor]
Round = Callable[[], int]  # returns the samples that its clients hold


class Sizes(NamedTuple):
    clients: int
    per_round: int
    samples: int
    epochs: int
    batch: int
    images: int
    channels_last: bool


@functools.cache
def data(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Normalised once, which dlrun does for each batch."""
    torch.manual_seed(1)
    return torch.randn(count, 1, 28, 28), torch.randint(CLASSES, (count,))


@functools.cache
def working_model(channels_last: bool) -> torch.nn.Module:
    return twins.build("lenet5").to(memory_format=torch.channels_last if channels_last else torch.contiguous_format)


def copy_of(model: torch.nn.Module) -> State:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def train(sizes: Sizes, client: int, state: State) -> State:
    (images, labels), model = data(sizes.images), working_model(sizes.channels_last)
    model.load_state_dict(state)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    for _ in range(sizes.epochs):
        for rows in (client * sizes.samples + torch.randperm(sizes.samples)).split(sizes.batch):
            optimizer.zero_grad()
            torch.nn.functional.nll_loss(model(images[rows]), labels[rows]).backward()
            optimizer.step()
    return copy_of(model)


def plain_round(sizes: Sizes) -> Round:
    state = copy_of(working_model(sizes.channels_last))

    def run() -> int:
        states = [train(sizes, client, state) for client in random.sample(range(sizes.clients), sizes.per_round)]
        state.update({name: torch.stack([each[name] for each in states]).mean(0) for name in state})
        return len(states) * sizes.samples

    return run


def serve(version: str, new_round: Callable[[Sizes], Round], answers: TextIO) -> None:
    """Answers as contest.py asks. A job is that of federated.lua, and perhaps the word channels_last."""
    print(version, file=answers, flush=True)
    rounds: dict[Sizes, Round] = {}
    for line in sys.stdin:
        count, _, *words = line.split()
        sizes = Sizes._make([*map(int, words[:6]), "channels_last" in words])
        if count == "0":
            rounds[sizes] = new_round(sizes)
            parameters = sum(tensor.numel() for tensor in working_model(sizes.channels_last).parameters())
            print(f"{parameters},{rounds[sizes]()}", file=answers, flush=True)
            continue
        seconds = []
        for _ in range(int(count)):
            start = time.perf_counter()
            rounds[sizes]()
            seconds.append(time.perf_counter() - start)
        print(*seconds, file=answers, flush=True)


if __name__ == "__main__":
    serve(f"PyTorch {torch.__version__} ({torch.backends.cpu.get_cpu_capability()})", plain_round, sys.stdout)
