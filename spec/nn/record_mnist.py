"""As record.py, for spec/nn/mnist_convnet_spec.lua."""

import importlib
import json

import torch
from torch import Tensor, nn

shared = importlib.import_module("record")


class Convnet(nn.Module):
    """Without its dropout, whose draws would differ."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 32, 3), nn.Conv2d(32, 64, 3)
        self.fc1, self.fc2 = nn.Linear(9216, 128), nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        features = nn.functional.max_pool2d(self.conv2(self.conv1(x).relu()).relu(), 2)
        logits: Tensor = self.fc2(self.fc1(features.permute(0, 2, 3, 1).flatten(1)).relu())
        return logits


def main() -> None:
    torch.set_num_threads(1)
    model, losses = Convnet().double(), []
    shared.fill(model)
    optimizer = torch.optim.Adadelta(model.parameters(), lr=1, rho=0.95, eps=1e-7)
    for step in range(20):
        optimizer.zero_grad()
        logits = model(shared.pattern([2, 1, 28, 28], 200 + step))
        loss = nn.functional.cross_entropy(logits, (torch.arange(2) + step) % 10)
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    (shared.FOLDER / "recorded" / "mnist.jsonl").write_text(json.dumps({"float64": losses}) + "\n")


if __name__ == "__main__":
    main()
