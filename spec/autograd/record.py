"""Records from PyTorch what needs gradients of gradients: python spec/autograd/record.py > spec/autograd/recorded.json

recipes_spec.lua has the same recipes in Lua. All values come from formulas, so that both sides make the same ones.
"""

import json
import math
from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

torch.set_default_dtype(torch.float64)


def wave(phase: float, *shape: int) -> Tensor:
    return torch.sin(torch.arange(math.prod(shape), dtype=torch.float64) ** 2 * 0.37 + phase).reshape(shape)


def filled(model: nn.Module) -> nn.Module:
    with torch.no_grad():
        for index, parameter in enumerate(model.parameters()):
            parameter.copy_(wave(index + 1, *parameter.shape) * 0.5)
    return model


def digest(loss: Tensor, tensors: Iterable[Tensor | None]) -> list[float]:
    """The loss, and a weighted sum of each tensor."""
    return [loss.item()] + [0.0 if x is None else (x * wave(0.5, *x.shape)).sum().item() for x in tensors]


def wgan_gp() -> list[float]:
    critic = filled(
        nn.Sequential(
            nn.Conv2d(2, 8, 3, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(8, 6, 3, padding=1),
            nn.GroupNorm(2, 6),
            nn.LeakyReLU(0.2),
            nn.AvgPool2d(2),
            nn.Flatten(),
            nn.Linear(24, 1),
        )
    )
    optimizer = torch.optim.SGD(critic.parameters(), lr=0.01, momentum=0.5)
    for step in range(3):
        real, fake, share = wave(step, 4, 2, 8, 8), wave(step + 7, 4, 2, 8, 8), wave(step, 4, 1, 1, 1).abs()
        mixed = (share * real + (1 - share) * fake).requires_grad_()
        (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        loss = critic(fake).mean() - critic(real).mean() + 10 * ((slope.flatten(1).norm(2, 1) - 1) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return digest(loss, critic.parameters())


def r1() -> list[float]:
    model = filled(
        nn.Sequential(
            nn.ConvTranspose2d(2, 6, 2, stride=2),
            nn.BatchNorm2d(6),
            nn.SiLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.LayerNorm(54),
            nn.Linear(54, 1),
        )
    )
    real = wave(0, 3, 2, 3, 3).requires_grad_()
    scores = model(real)
    (slope,) = torch.autograd.grad(scores.sum(), real, create_graph=True)
    loss = F.binary_cross_entropy_with_logits(scores, torch.ones_like(scores)) + slope.square().sum()
    loss.backward()
    return digest(loss, (p.grad for p in model.parameters()))


def maml() -> list[float]:
    first = [wave(1, 5, 3).requires_grad_(), wave(2, 4, 5).requires_grad_()]
    labels = torch.tensor([0, 3, 1, 2, 1, 0])

    def loss_of(weights: list[Tensor], phase: float) -> Tensor:
        return F.cross_entropy(F.linear(F.gelu(F.linear(wave(phase, 6, 3), weights[0])), weights[1]), labels)

    weights = first
    for step in range(2):
        gradients = torch.autograd.grad(loss_of(weights, step), weights, create_graph=True)
        weights = [w - 0.5 * g for w, g in zip(weights, gradients, strict=True)]
    loss = loss_of(weights, 9)
    return digest(loss, torch.autograd.grad(loss, first))


def pinn() -> list[float]:
    model = filled(nn.Sequential(nn.Linear(1, 6), nn.Tanh(), nn.Linear(6, 6), nn.GELU(), nn.Linear(6, 1)))
    x = wave(0, 7, 1).requires_grad_()
    u = model(x)
    (slope,) = torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)
    (bend,) = torch.autograd.grad(slope, x, torch.ones_like(u), create_graph=True)
    loss = F.mse_loss(bend + u * slope, x.sin())
    loss.backward()
    return digest(loss, (p.grad for p in model.parameters()))


def hessian_product() -> list[float]:
    model = filled(nn.ModuleList([nn.Embedding(5, 3), nn.LSTM(3, 4), nn.GRU(4, 5)]))
    embedding, lstm, gru = model.children()
    tokens = torch.tensor([[0, 4], [2, 2], [1, 3]])
    loss = F.cross_entropy(gru(lstm(embedding(tokens))[0])[0].flatten(0, 1), tokens.flatten())
    parameters = list(model.parameters())
    gradients = torch.autograd.grad(loss, parameters, create_graph=True)
    return digest(loss, torch.autograd.grad(gradients, parameters, [wave(3, *p.shape) for p in parameters]))


RECIPES: list[Callable[[], list[float]]] = [wgan_gp, r1, maml, pinn, hessian_product]
print("{\n" + ",\n".join(f'"{recipe.__name__}": {json.dumps(recipe())}' for recipe in RECIPES) + "\n}")
