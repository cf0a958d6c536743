"""The batch size, shapes and loss of each model, from models.json, which task.lua reads too."""

import json
from dataclasses import dataclass
from pathlib import Path

SMALL = ["okamura", "stock_lstm", "lenet5"]
LARGE = ["cloudunet", "resnet20", "wideresnet"]
FORMS = json.loads(Path(__file__).with_name("models.json").read_text())


@dataclass
class Form:
    batch: int
    sample: list[int]
    target: list[int] | None = None  # of a sample; None for a label
    loss: str = "mse_loss"
    symbols: int | None = None  # of a text, whose samples are integers with a label for each

    @property
    def has_images(self) -> bool:
        return len(self.sample) == 3


def form_of(model: str) -> Form:
    return Form(**FORMS.get(model, FORMS["others"]))
