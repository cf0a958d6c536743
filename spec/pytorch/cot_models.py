"""PyTorch twins of the models in dl.models, with the same state_dict keys, for tests and benchmarks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NAMES = ("cam", "cloudunet", "dncnn", "dncnn_mod", "encoderdecoder", "okamura")


class Okamura(nn.Module):
    """[n, 2, 10, 10] to the central [n, 1, 6, 6]."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(2, 100, 5)
        self.conv2 = nn.Conv2d(100, 2, 1)
        self.fc1a = nn.Linear(72, 1024)
        self.fc2a = nn.Linear(1024, 36)

    def forward(self, x: Tensor) -> Tensor:
        features = self.conv2(F.relu(self.conv1(x))) + x[:, :, 2:8, 2:8]
        y: Tensor = self.fc2a(self.fc1a(features.flatten(1)))
        return y.reshape(-1, 1, 6, 6)


def normalised_conv(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class Named(nn.Module):
    """Layers that run in order under the given names."""

    def __init__(self, **layers: nn.Module) -> None:
        super().__init__()
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.children():
            x = layer(x)
        return x


def double(inputs: int, outputs: int) -> nn.Module:
    return Named(double_conv=nn.Sequential(*normalised_conv(inputs, outputs), *normalised_conv(outputs, outputs)))


def down(inputs: int, outputs: int) -> nn.Module:
    return Named(maxpool_conv=nn.Sequential(nn.MaxPool2d(2), double(inputs, outputs)))


class Up(nn.Module):
    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.up = nn.ConvTranspose2d(inputs, inputs // 2, 2, stride=2)
        self.dropout = nn.Dropout(dropout)
        self.conv = double(inputs, outputs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.dropout(self.up(x))
        rows, columns = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
        if rows or columns:
            x = F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        y: Tensor = self.conv(torch.cat([skip, x], dim=1))
        return y


class CloudUNet(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.inc = double(2, 64)
        self.down1 = down(64, 128)
        self.down2 = down(128, 256)
        self.up3 = Up(256, 128, dropout)
        self.up4 = Up(128, 64, dropout)
        self.outc = Named(conv=nn.Conv2d(64, 1, 1))
        self.dropout = nn.Dropout2d(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x1 = self.dropout(self.inc(x))
        x2 = self.dropout(self.down1(x1))
        x3 = self.dropout(self.down2(x2))
        y: Tensor = self.outc(self.up4(self.up3(x3, x2), x1))
        return y


class ChannelGate(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = channels // 16
        self.mlp = nn.Sequential(nn.Flatten(), nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))

    def forward(self, x: Tensor) -> Tensor:
        logits = self.mlp(F.adaptive_avg_pool2d(x, 1)) + self.mlp(F.adaptive_max_pool2d(x, 1))
        return x * torch.sigmoid(logits)[:, :, None, None]


class Cam(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.inc = double(2, 32)
        self.down1 = down(32, 64)
        self.down2 = down(64, 128)
        self.attn1 = Named(ChannelGate=ChannelGate(32))
        self.attn2 = Named(ChannelGate=ChannelGate(64))
        self.up2 = Up(128, 64, dropout)
        self.up1 = Up(64, 32, dropout)
        self.cot = double(32, 1)
        self.cer = double(32, 1)

    def forward(self, x: Tensor) -> Tensor:
        x1 = self.inc(x)
        x2 = self.down1(x1)
        features = self.up1(self.up2(self.down2(x2), self.attn2(x2)), self.attn1(x1))
        return torch.cat([self.cot(features), self.cer(features)], dim=1)


def encoder_decoder() -> nn.Module:
    def conv(inputs: int, outputs: int) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    def transposed(inputs: int, outputs: int) -> nn.Module:
        return nn.ConvTranspose2d(inputs, outputs, 3, padding=1)

    def normalised(layer: nn.Module, channels: int) -> list[nn.Module]:
        return [layer, nn.BatchNorm2d(channels), nn.ReLU()]

    return Named(
        encoder_cnn=nn.Sequential(conv(2, 8), nn.ReLU(), *normalised(conv(8, 16), 16), *normalised(conv(16, 32), 32)),
        flatten=nn.Flatten(),
        encoder_lin=nn.Sequential(nn.Linear(3200, 128), nn.ReLU(), nn.Linear(128, 64)),
        decoder_lin=nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 3200), nn.ReLU()),
        unflatten=nn.Unflatten(1, (32, 10, 10)),
        decoder_conv=nn.Sequential(
            *normalised(transposed(32, 16), 16), *normalised(transposed(16, 8), 8), transposed(8, 1)
        ),
    )


def dncnn(*head: nn.Module) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(2, 64, 3, padding=1, bias=False), nn.ReLU(inplace=True)]
    for _ in range(3):
        layers += normalised_conv(64, 64)
    return Named(dncnn=nn.Sequential(*layers, *head))


def build(name: str, dropout: float = 0.5) -> nn.Module:
    """The model of that name, newly initialised. Only cam and cloudunet have dropout."""
    match name:
        case "okamura":
            return Okamura()
        case "cam":
            return Cam(dropout)
        case "cloudunet":
            return CloudUNet(dropout)
        case "encoderdecoder":
            return encoder_decoder()
        case "dncnn":
            return dncnn(nn.Conv2d(64, 1, 3, padding=1, bias=False))
        case "dncnn_mod":
            return dncnn(nn.Flatten(), nn.Linear(6400, 1600), nn.Linear(1600, 100), nn.Unflatten(1, (1, 10, 10)))
    raise ValueError(f"unknown model {name!r}; expected one of {', '.join(NAMES)}")
