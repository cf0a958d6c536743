"""As record.py, for spec/nn/classifiers_spec.lua."""

import importlib
import json

import torch
from torch import nn

shared = importlib.import_module("record")  # which also puts spec/pytorch on the path
twins = importlib.import_module("twins")

# The shape of a batch, the steps, and the rate of SGD. One step of the large models shows their wiring.
CASES = {
    "lenet5": ([8, 1, 28, 28], 20, 0.1),
    "resnet20": ([4, 3, 16, 16], 20, 1e-3),
    "wideresnet": ([4, 3, 16, 16], 20, 1e-3),
    "resnet18": ([2, 3, 16, 16], 1, 1e-3),
    "vgg11": ([2, 3, 32, 32], 1, 1e-3),
}


def losses(name: str, dtype: torch.dtype) -> list[float]:
    shape, steps, rate = CASES[name]
    model = twins.build(name).to(dtype)
    shared.fill(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate, momentum=0.9, weight_decay=1e-4, nesterov=True)
    criterion = nn.functional.nll_loss if name == "lenet5" else nn.functional.cross_entropy
    values = []
    for step in range(steps):
        optimizer.zero_grad()
        loss = criterion(model(shared.pattern(shape, 200 + step).to(dtype)), (torch.arange(shape[0]) + step) % 10)
        torch.autograd.backward(loss)
        optimizer.step()
        values.append(loss.item())
    return values


def main() -> None:
    torch.set_num_threads(1)
    lines = []
    for name, (shape, _, rate) in CASES.items():
        record = {"name": name, "shape": shape, "lr": rate, "keys": list(twins.build(name).state_dict())}
        record |= {"float32": losses(name, torch.float32), "float64": losses(name, torch.float64)}
        lines.append(json.dumps(record, separators=(",", ":")) + "\n")
    (shared.FOLDER / "recorded" / "classifiers.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
