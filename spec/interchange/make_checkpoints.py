"""Has PyTorch write fixtures/*.pt again. Run it with a Python that has PyTorch."""

from __future__ import annotations

import argparse
import collections
import copy
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn

FOLDER = Path(__file__).parent / "fixtures"
TYPES = ["bool", "float16", "bfloat16", "float32", "float64"]
TYPES += [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc = nn.Linear(2, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.fc(x)


class Command:
    def __reduce__(self) -> tuple[Any, ...]:
        return os.system, ("true",)


def save(name: str, value: Any, *, legacy: bool = False, protocol: int = 2) -> None:
    torch.save(value, FOLDER / f"{name}.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=not legacy)


def every_type() -> dict[str, torch.Tensor]:
    tensors = {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in TYPES}
    return {**tensors, "scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}


def mixture() -> dict[Any, Any]:
    base = torch.arange(12.0).reshape(3, 4)
    noted = torch.ones(2)
    noted.note = "kept by PyTorch"
    shared = [base, 1]
    return {
        "views": {"base": base, "turned": base.t(), "corner": base[1:, 1::2], "repeated": base[0].expand(2, 4)},
        "plain": {
            "numbers": [0, 255, 256, -1, 65536, -(2**40), 2**70, 0.1, float("inf")],
            "flags": (True, False),
            "text": "τ ± 1\0",
            "none": None,
            "bytes": [b"\xff\x00a", b"", bytearray(b"xy")],
            "set": {7},
            "size": base.shape,
            "types": [torch.float16, torch.device("cuda", 1), torch.device("cpu")],
            "counter": collections.Counter([30, 30, 80]),
            "keys": {(1, 2): "tuple", None: "none", 0.5: "float", "a/b": {"c": "slash"}},
        },
        "parameter": nn.Parameter(torch.ones(1)),
        "noted": noted,
        "twice": [shared, shared],
        "complex": torch.tensor([1j]),
        "nine_dims": torch.zeros((1,) * 9),
        "negated": torch._neg_view(torch.ones(1)),
    }


def training(optimizer_class: type[torch.optim.Optimizer], **options: Any) -> dict[str, Any]:
    """A checkpoint after two steps, with the weights after a third."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 2, bias=False), nn.BatchNorm1d(2))
    optimizer = optimizer_class(model.parameters(), lr=0.1, **options)
    x, y = torch.randn(4, 3), torch.randn(4, 2)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()

    step()
    step()
    wrapped = torch.compile(nn.DataParallel(model), backend="eager")
    saved = copy.deepcopy({"epoch": 2, "model": wrapped.state_dict(), "optimizer": optimizer.state_dict()})
    step()
    return {**saved, "x": x, "y": y, "next": model.state_dict()}


def save_from_other_hosts() -> None:
    """PyTorch is told that its tensors are on a GPU, and then that its host is big-endian."""
    with mock.patch("torch.serialization.location_tag", return_value="cuda:1"):
        save("gpu", torch.arange(3.0))
    grid = np.arange(6).reshape(2, 3)
    swapped = {name: torch.from_numpy(grid.astype(name).byteswap()) for name in ("int16", "float32", "float64")}
    with mock.patch.object(sys, "byteorder", "big"):
        save("big_endian", swapped)
    assert all(x.tolist() == grid.tolist() for x in torch.load(FOLDER / "big_endian.pt").values())


def schedules() -> list[dict[str, Any]]:
    """Each schedule's state after some steps, with the rates of those that follow."""
    lr = torch.optim.lr_scheduler
    makers: dict[str, Callable[[torch.optim.Optimizer], Any]] = {
        "StepLR": lambda o: lr.StepLR(o, 3, 0.5),
        "MultiStepLR": lambda o: lr.MultiStepLR(o, [1, 2, 6, 6], 0.5),
        "ExponentialLR": lambda o: lr.ExponentialLR(o, 0.9),
        "CosineAnnealingLR": lambda o: lr.CosineAnnealingLR(o, 7, 0.01),
        "LinearLR": lambda o: lr.LinearLR(o, 0.2, 0.9, 8),
        "LambdaLR": lambda o: lr.LambdaLR(o, lambda epoch: 1 / (1 + epoch)),
        "OneCycleLR": lambda o: lr.OneCycleLR(o, 0.5, 12),
        "ReduceLROnPlateau": lambda o: lr.ReduceLROnPlateau(o, factor=0.5, patience=1, min_lr=0.02),
        "SequentialLR": lambda o: lr.SequentialLR(o, [lr.LinearLR(o, 0.2), lr.CosineAnnealingLR(o, 8)], [3]),
    }
    cases = []
    for kind, make in makers.items():
        for taken in (1, 4):
            optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=0.1, momentum=0.9)
            scheduler, states, rates = make(optimizer), [], []
            for _ in range(10):
                optimizer.step()
                scheduler.step(*([1.0] if kind == "ReduceLROnPlateau" else []))
                states.append(copy.deepcopy(scheduler.state_dict()))
                rates.append(optimizer.param_groups[0]["lr"])
            cases.append({"class": kind, "state": states[taken - 1], "rates": rates[taken - 1 :]})
    return cases


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for suffix, legacy in (("", False), ("_legacy", True)):
        save(f"types{suffix}", every_type(), legacy=legacy)
        save(f"mixture{suffix}", mixture(), legacy=legacy)
        # A legacy file would hold the source of each class, and its path.
        with mock.patch("torch.serialization.get_source_lines_and_file", return_value=(["pass"], 1, "net.py")):
            save(f"refused_module{suffix}", Net(), legacy=legacy)
    save("mixture_protocol5", mixture(), legacy=True, protocol=5)
    save("adam", training(torch.optim.Adam))
    save("sgd", training(torch.optim.SGD, momentum=0.9), legacy=True)
    save("schedules", schedules(), legacy=True)
    save_from_other_hosts()
    save("refused_command", {"weights": torch.ones(1), "extra": Command()})
    save("refused_numpy", {"best": np.float64(1)}, legacy=True)
    save("refused_namespace", {"args": argparse.Namespace(lr=1)}, legacy=True)
    save("refused_sparse", torch.eye(2).to_sparse(), legacy=True)
    torch.jit.save(torch.jit.ScriptModule(), FOLDER / "refused_script.pt")
    torch.serialization.set_crc32_options(False)
    save("no_checksums", torch.arange(3.0))


if __name__ == "__main__":
    main()
