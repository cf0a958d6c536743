"""Every model of dl.models in PyTorch, by name, for tests and benchmarks. The plain classifiers are defined here."""

import cot_models
import resnet_model
import stock_model
import torch
import torch.nn.functional as F
from torch import Tensor, nn

VGG_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class LeNet5(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5, padding=2)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.conv3 = nn.Conv2d(16, 120, 5)
        self.fc4 = nn.Linear(120, 84)
        self.fc5 = nn.Linear(84, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.conv1(x).relu_(), 2)
        x = F.max_pool2d(self.conv2(x).relu_(), 2)
        return F.log_softmax(self.fc5(self.fc4(self.conv3(x).relu_().flatten(1)).relu_()), 1)


class MnistConvnet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3)
        self.conv2 = nn.Conv2d(32, 64, 3)
        self.fc1 = nn.Linear(12 * 12 * 64, 128)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.conv2(self.conv1(x).relu_()).relu_(), 2)
        x = F.dropout(x.permute(0, 2, 3, 1).flatten(1), 0.25, self.training)
        logits: Tensor = self.fc2(F.dropout(self.fc1(x).relu_(), 0.5, self.training))
        return logits


class VGG(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for width, count in zip((64, 128, 256, 512, 512), VGG_STAGES[depth], strict=True):
            if inputs > 3:
                self.features.append(nn.MaxPool2d(2))
            for _ in range(count):
                self.features.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(True)])
                inputs = width
        self.fc = nn.Linear(inputs, 10)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.fc(F.adaptive_avg_pool2d(self.features(x), 1).flatten(1))
        return logits


class CharTransformer(nn.Module):
    """examples/char_transformer/model.lua, in the size that bench/task.lua gives it."""

    def __init__(self, symbols: int = 65, context: int = 64, width: int = 128) -> None:
        super().__init__()
        self.symbols = nn.Embedding(symbols, width)
        self.positions = nn.Parameter(torch.randn(context, width))
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 4, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, symbols)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(context), persistent=False)

    def forward(self, characters: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encoder(self.symbols(characters) + self.positions, self.mask, is_causal=True))
        return logits.flatten(0, 1)


SINGLES = {
    "char_transformer": CharTransformer,
    "lenet5": LeNet5,
    "mnist_convnet": MnistConvnet,
    "stock_lstm": stock_model.StockLSTM,
    "wideresnet": resnet_model.WideResNet,
}
FAMILIES = {"resnet": resnet_model.ResNet, "vgg": VGG}


def build(name: str) -> nn.Module:
    """The model of that name with its default options, newly initialised."""
    family = name.rstrip("0123456789")
    if family in FAMILIES:
        return FAMILIES[family](int(name.removeprefix(family)))
    return SINGLES[name]() if name in SINGLES else cot_models.build(name)
