"""As record.py, for spec/optim/layerwise_spec.lua."""

import importlib
import json

import torch
from torch import Tensor

shared = importlib.import_module("record")


def ratio(above: Tensor, below: Tensor, scale: float = 1) -> float:
    return scale * above.item() / below.item() if above > 0 and below > 0 else 1


def layerwise(name: str, start: float, decay: float) -> dict[str, object]:
    """Six steps at a falling rate. The first gradient is zero. PyTorch has neither rule, so they are spelled out."""
    w = shared.pattern([2, 3], 1) * start
    sgd, mean, square = torch.optim.SGD([w], momentum=0.9), torch.zeros_like(w), torch.zeros_like(w)
    for step in range(1, 7):
        g, lr = shared.pattern([2, 3], 10 + step) * (step - 1), 0.5 / step
        if name == "LARS":
            factor = ratio(w.norm(), g.norm() + decay * w.norm(), 0.001) if g.any() else 1
            w.grad, sgd.param_groups[0]["lr"] = factor * (g + decay * w), lr
            sgd.step()
        else:
            mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
            u = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-6) + decay * w
            w -= lr * ratio(w.norm(), u.norm()) * u
    return {"name": name, "start": start, "weight_decay": decay, "weights": w.tolist()}


def main() -> None:
    torch.set_num_threads(1)
    records = [layerwise(name, *case) for name in ("LARS", "LAMB") for case in ((1, 0), (1, 0.1), (0, 0.1))]
    text = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)
    (shared.FOLDER / "recorded" / "layerwise.jsonl").write_text(text)


if __name__ == "__main__":
    main()
