"""dl.models.resnet20, its kin and wideresnet in PyTorch, with the same state_dict and PyTorch's own initial values."""

from torch import Tensor, nn


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = convolution(inputs, outputs, 3, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = convolution(outputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)
        return y.relu_()


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = convolution(inputs, outputs, 3, stride)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = convolution(outputs, outputs, 3)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.bn1(x).relu_()
        y: Tensor = self.conv2(self.bn2(self.conv1(active)).relu_())
        return y.add_(self.shortcut(active) if self.shortcut else x)


def add_groups(model: nn.Module, block: type[nn.Module], width: int, counts: list[int]) -> list[nn.Module]:
    """Adds layer1 and so on. Each group after the first doubles the channels and halves the image."""
    groups: list[nn.Module] = []
    for count in counts:
        inputs, width = width, 2 * width if groups else width
        groups.append(nn.Sequential(*[block(width if index else inputs, width) for index in range(count)]))
        model.add_module(f"layer{len(groups)}", groups[-1])
    return groups


class ResNet(nn.Module):
    def __init__(self, depth: int = 20) -> None:
        super().__init__()
        width, counts = {18: (64, [2, 2, 2, 2]), 34: (64, [3, 4, 6, 3])}.get(depth, (16, [(depth - 2) // 6] * 3))
        self.conv1 = convolution(3, width, 3)
        self.bn1 = nn.BatchNorm2d(width)
        self.groups = add_groups(self, BasicBlock, width, counts)
        self.fc = nn.Linear(width * 2 ** (len(counts) - 1), 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn1(self.conv1(x)).relu_()
        for group in self.groups:
            x = group(x)
        logits: Tensor = self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))
        return logits


class WideResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = convolution(3, 16, 3)
        self.groups = add_groups(self, WideBlock, 16, [6, 6, 6])
        self.bn1 = nn.BatchNorm2d(64)
        self.fc = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        for group in self.groups:
            x = group(x)
        logits: Tensor = self.fc(nn.functional.adaptive_avg_pool2d(self.bn1(x).relu_(), 1).flatten(1))
        return logits
