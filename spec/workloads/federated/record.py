"""Computes each federated algorithm in PyTorch and float64, from its paper, and writes recorded.json.

The data and the first weights are formulas that fixture.lua repeats. Batches are taken in order.
"""

import copy
import json
import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

State = dict[str, Tensor]

SIZES = [6, 7, 11, 15]
CHOSEN = [[0, 1, 3], [1, 2], [0, 2, 3]]  # in the three synchronous rounds
BATCH, EPOCHS, RATE, MOMENTUM, DECAY = 4, 2, 0.05, 0.9, 0.01

torch.set_default_dtype(torch.float64)
INPUTS = torch.sin(torch.arange(sum(SIZES) * 3.0) ** 2 / 7).reshape(-1, 3)
LABELS = torch.arange(sum(SIZES)) ** 2 // 5 % 3
MODEL = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3))
for number, tensor in enumerate(MODEL.parameters()):
    tensor.data = torch.cos(torch.arange(float(tensor.numel())) * 2 + number).reshape(tensor.shape)
TRAINED = [name for name, _ in MODEL.named_parameters()]
FIRST: State = {name: value.double().clone() for name, value in MODEL.state_dict().items()}


def train(
    start: State,
    client: int,
    mu: float = 0,
    correction: State | None = None,
    rate: Callable[[int, int], float] = lambda step, batches: RATE,
    adam: bool = False,
) -> tuple[State, int]:
    """A client's weights after its epochs, and its count of steps."""
    model = copy.deepcopy(MODEL)
    model.load_state_dict(start)
    optimizer: torch.optim.Optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM, weight_decay=DECAY)
    if adam:
        optimizer = torch.optim.Adam(model.parameters(), RATE, weight_decay=DECAY)
    batches = (sum(SIZES[:client]) + torch.arange(SIZES[client])).split(BATCH)
    for step, rows in enumerate(batches * EPOCHS):
        optimizer.param_groups[0]["lr"] = rate(step, len(batches))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(INPUTS[rows]), LABELS[rows])
        loss += mu / 2 * sum((value - start[name]).square().sum() for name, value in model.named_parameters())
        loss.backward()
        optimizer.step()
        if correction:
            for name, value in model.named_parameters():
                value.data -= RATE * correction[name]
    return {name: value.double() for name, value in model.state_dict().items()}, len(batches) * EPOCHS


def whole_counter(state: State) -> State:
    return state | {"1.num_batches_tracked": (state["1.num_batches_tracked"] + 1e-9).floor()}


def average(states: list[State], weights: list[float]) -> State:
    shares = torch.tensor(weights) / sum(weights)
    return whole_counter({name: torch.stack([state[name] for state in states], -1) @ shares for name in FIRST})


def sizes(clients: list[int]) -> list[float]:
    return [float(SIZES[client]) for client in clients]


def fedavg(local: Callable[[State, int, int], State]) -> State:
    w = FIRST
    for index, clients in enumerate(CHOSEN):
        w = average([local(w, client, index) for client in clients], sizes(clients))
    return w


def scaffold() -> State:
    w, c = FIRST, {name: 0 * FIRST[name] for name in TRAINED}
    own = [c] * len(SIZES)
    for clients in CHOSEN:
        states, next_c = [], dict(c)
        for k in clients:
            y, steps = train(w, k, correction={name: c[name] - own[k][name] for name in c})
            plus = {name: own[k][name] - c[name] + (w[name] - y[name]) / (steps * RATE) for name in c}
            next_c = {name: next_c[name] + (plus[name] - own[k][name]) / len(SIZES) for name in c}
            own[k] = plus
            states.append(y)
        w, c = average(states, sizes(clients)), next_c
    return w


def fednova() -> State:
    w = FIRST
    for clients in CHOSEN:
        results = [train(w, k) for k in clients]
        # The weight of each step's gradient in the client's whole change, added up.
        work = [sum((1 - MOMENTUM ** (steps - j)) / (1 - MOMENTUM) for j in range(steps)) for _, steps in results]
        effective = sum(n * a for n, a in zip(sizes(clients), work, strict=True)) / sum(sizes(clients))
        changes = [{name: (y[name] - w[name]) / a for name in w} for (y, _), a in zip(results, work, strict=True)]
        direction = average(changes, sizes(clients))
        plain = average([y for y, _ in results], sizes(clients))
        w = plain | {name: w[name] + effective * direction[name] for name in TRAINED}
    return w


def fedadam() -> State:
    w, tau = FIRST, 1e-3
    m, v = {name: 0 * w[name] for name in TRAINED}, {name: 0 * w[name] + tau**2 for name in TRAINED}
    for clients in CHOSEN:
        mean = average([train(w, k)[0] for k in clients], sizes(clients))
        for name in TRAINED:
            delta = mean[name] - w[name]
            m[name], v[name] = 0.9 * m[name] + 0.1 * delta, 0.99 * v[name] + 0.01 * delta**2
            mean[name] = w[name] + 0.1 * m[name] / (v[name].sqrt() + tau)
        w = mean
    return w


def cross_silo() -> State:
    w, silos = FIRST, [[0, 1], [2, 3]]
    for _ in range(3):
        edges = [w, w]
        for _ in range(2):
            edges = [average([train(edges[s], k)[0] for k in silos[s]], sizes(silos[s])) for s in range(2)]
        w = average(edges, [sum(sizes(silo)) for silo in silos])
    return w


Arrival = tuple[int, State, State, int]  # the client, what it started from, its result, and its staleness


def asynchronous(merge: Callable[[State, list[Arrival]], State], rounds: int, least: int, bound: int) -> State:
    """All clients are always busy, each for as long as it has samples."""
    w, clock = FIRST, 0
    busy: dict[int, tuple[int, State, int]] = {}
    for now in range(rounds):
        busy = {k: busy.get(k, (clock + SIZES[k], w, now)) for k in range(len(SIZES))}
        arrivals: list[Arrival] = []
        while len(arrivals) < least or any(now - began > bound for _, _, began in busy.values()):
            k = min(busy, key=lambda k: busy[k][0])
            clock, start, began = busy.pop(k)
            assert all(time != clock for time, _, _ in busy.values())
            arrivals.append((k, start, train(start, k)[0], now - began))
        w = whole_counter(merge(w, arrivals))
    return w


def merge_fedavg(w: State, arrivals: list[Arrival]) -> State:
    return average([y for _, _, y, _ in arrivals], sizes([k for k, _, _, _ in arrivals]))


def merge_fedbuff(w: State, arrivals: list[Arrival]) -> State:
    moved = [y | {name: w[name] + y[name] - start[name] for name in TRAINED} for _, start, y, _ in arrivals]
    return average(moved, [1.0] * len(moved))


def fedasync(scale: Callable[[int], float]) -> State:
    def merge(w: State, arrivals: list[Arrival]) -> State:
        for _, _, y, staleness in arrivals:
            alpha = 0.6 * scale(staleness)
            w = {name: (1 - alpha) * w[name] + alpha * y[name] for name in w}
        return w

    return asynchronous(merge, 5, 1, 100)


def by_coordinate(combine: Callable[[Tensor], Tensor]) -> State:
    w = FIRST
    for _ in range(3):
        states = [train(w, k)[0] for k in range(len(SIZES))]
        w = whole_counter({name: combine(torch.stack([state[name] for state in states])) for name in w})
    return w


def clipped(w: State, client: int, _: int) -> State:
    y = train(w, client)[0]
    norm = math.sqrt(sum((y[name] - w[name]).square().sum() for name in TRAINED))
    return y | {name: w[name] + (y[name] - w[name]) * min(1, 0.5 / norm) for name in TRAINED}


def rounded(w: State, client: int, _: int) -> State:
    y = train(w, client)[0]
    for name in TRAINED:
        level = (y[name] - w[name]).abs().max() / 127
        y[name] = w[name] + ((y[name] - w[name]) / level).round() * level
    return y


def pruned(w: State, client: int, _: int) -> State:
    y = train(w, client)[0]
    threshold = torch.cat([y["0.weight"].flatten(), y["3.weight"].flatten()]).abs().kthvalue(6).values
    return y | {name: y[name] * (y[name].abs() > threshold) for name in ["0.weight", "3.weight"]}


def cosine(w: State, client: int, _: int) -> State:
    return train(w, client, rate=lambda step, count: RATE * (1 + math.cos(math.pi * step / (count * EPOCHS))) / 2)[0]


def milestones(w: State, client: int, index: int) -> State:
    def rate(step: int, batches: int) -> float:
        return float(RATE * 0.5 ** sum(index * EPOCHS + step // batches >= epoch for epoch in (1, 4)))

    return train(w, client, rate=rate)[0]


RESULTS = {
    "fedavg": fedavg(lambda w, k, _: train(w, k)[0]),
    "fedavg with Adam": fedavg(lambda w, k, _: train(w, k, adam=True)[0]),
    "fedprox": fedavg(lambda w, k, _: train(w, k, mu=0.7)[0]),
    "scaffold": scaffold(),
    "fednova": fednova(),
    "fedadam": fedadam(),
    "cross_silo": cross_silo(),
    "asynchronous fedavg": asynchronous(merge_fedavg, 3, 1, 0),
    "fedbuff": asynchronous(merge_fedbuff, 3, 2, 100),
    "fedasync, polynomial": fedasync(lambda t: (t + 1) ** -0.5),
    "fedasync, hinge": fedasync(lambda t: 1 if t <= 1 else 1 / (2 * (t - 1) + 1)),
    "median": by_coordinate(lambda stack: stack.quantile(0.5, 0)),
    "clipping": fedavg(clipped),
    "8 bits": fedavg(rounded),
    "pruning": fedavg(pruned),
    "cosine schedule": fedavg(cosine),
    "global milestones": fedavg(milestones),
}

lines = [
    json.dumps(case) + ": " + json.dumps({k: [round(x, 7) for x in v.flatten().tolist()] for k, v in state.items()})
    for case, state in RESULTS.items()
]
Path(__file__).with_name("recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
