"""Records what PyTorch's layers, optimisers, schedules and models do, for the specs in spec/nn/ and spec/optim/.

Run it with no arguments after changing a case. Weights and data come from pattern(), which spec/nn/support.lua
repeats, so only results are stored.
"""

import importlib
import json
import math
import re
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

FOLDER = Path(__file__).parent
sys.path.insert(0, str(FOLDER.parent / "pytorch"))
cot_models = importlib.import_module("cot_models")

Record = dict[str, Any]


def pattern(shape: list[int], salt: int) -> Tensor:
    """Scrambled float64 values in [-1, 1). They are multiples of 2^-23, so float32 holds them exactly."""
    prime, index = 16777213, torch.arange(math.prod(shape))
    mixed = (index * 7919 + salt * 104729) % prime
    mixed = (mixed * mixed + index) % prime
    return ((mixed * mixed % prime).double() / 2**23 - 1).reshape(shape)


def fill(module: nn.Module) -> None:
    """Weights within 1 / sqrt(fan-in); scales and variances near 1; biases and means near 0."""
    for salt, (key, tensor) in enumerate(module.state_dict().items(), 1):
        if tensor.is_floating_point():
            values = pattern(list(tensor.shape), salt)
            if tensor.dim() > 1:
                tensor.copy_(values / math.sqrt(tensor[0].numel()))
            else:
                tensor.copy_(values / 8 + (1 if key.endswith(("weight", "running_var")) else 0))


def digest(x: Tensor) -> Record:
    """The shape, and three weighted sums that are each as large as a typical element."""
    shape, scale = list(x.shape), math.sqrt(max(x.numel(), 1))
    return {"shape": shape, "sums": [(x.detach() * pattern(shape, salt)).sum().item() / scale for salt in (91, 92, 93)]}


def to_lua(call: str) -> str:
    """Translates one call whose arguments are literals or further names: keywords go in a trailing table."""
    name, arguments = call[:-1].split("(", 1)
    arguments = arguments.translate(str.maketrans("([])", "{{}}"))
    for python, lua in (("True", "true"), ("False", "false"), ("None", "false")):
        arguments = arguments.replace(python, lua)
    return name + "(" + re.sub(r"(\w+=.*)", r"{\1}", arguments, count=1) + ")"


IMAGES, SIGNALS, ROWS = [3, 4, 7, 6], [3, 4, 9], [5, 4]
LAYERS = {
    tuple(ROWS): """Linear(4, 3); Linear(4, 2, bias=False); Linear(in_features=4, out_features=1); BatchNorm1d(4);
        Identity(); ReLU(); LeakyReLU(); LeakyReLU(0.2); ELU(); ELU(alpha=0.5); Softplus(); Softplus(2.5, 1.5);
        Sigmoid(); Tanh(); GELU(); GELU(approximate='tanh'); SiLU(); Softmax(dim=1); LogSoftmax(0); Dropout(0);
        Unflatten(1, (2, 2)); PReLU(); RMSNorm(4); ReLU6(); ReLU6(True); Hardtanh(); Hardtanh(-0.25, 0.5, True);
        Hardsigmoid(); Hardswish(inplace=True); Mish(); Mish(True); ReLU(True); SiLU(True); ELU(0.5, True);
        LeakyReLU(0.1, True)""",
    tuple(SIGNALS): """Conv1d(4, 2, 3); Conv1d(4, 6, 2, 2, 1, 2, 2, False); Conv1d(4, 2, 4, padding='same');
        Conv1d(4, 2, 3, padding=2, padding_mode='circular'); BatchNorm1d(4, momentum=0.5); MaxPool1d(2);
        AvgPool1d(3, 2, 1); AdaptiveAvgPool1d(4); AdaptiveMaxPool1d(2); LayerNorm(9); LayerNorm((4, 9), bias=False);
        LayerNorm(9, eps=0.1, elementwise_affine=False); RMSNorm((4, 9), 0.1, False); InstanceNorm1d(4, affine=True);
        InstanceNorm2d(3, track_running_stats=True)""",
    tuple(IMAGES): """Conv2d(4, 2, 3); Conv2d(4, 6, (3, 2), stride=2, padding=(1, 0), dilation=(1, 2), groups=2);
        Conv2d(4, 2, 1, bias=False, padding='valid'); Conv2d(4, 2, 3, padding=(1, 2), padding_mode='reflect');
        Conv2d(4, 2, (2, 3), padding='same', padding_mode='replicate'); ConvTranspose2d(4, 2, 2, stride=2);
        ConvTranspose2d(4, 6, 3, 2, 1, 1, 2, False, 2); BatchNorm2d(4); BatchNorm2d(4, momentum=None);
        BatchNorm2d(4, 0.01, 0.3, affine=False); BatchNorm2d(4, track_running_stats=False); GroupNorm(2, 4);
        GroupNorm(4, 4, affine=False); MaxPool2d(2); MaxPool2d((3, 2), 2, 1, ceil_mode=True);
        MaxPool2d(2, dilation=2); AvgPool2d(2); AvgPool2d(3, 2, 1, True, False); AvgPool2d(2, divisor_override=3);
        AdaptiveAvgPool2d(1); AdaptiveMaxPool2d((3, 2)); Upsample(scale_factor=2); Upsample((9, 4), mode='bilinear');
        Upsample(scale_factor=1.5, mode='bilinear', align_corners=True); ZeroPad2d(1); ZeroPad2d((0, 1, 2, 3));
        Flatten(); Flatten(0, 2); Dropout2d(0); PReLU(4, 0.1); InstanceNorm2d(4);
        InstanceNorm2d(4, 0.01, 0.3, True, True)""",
}
EMBEDDINGS = "Embedding(4, 3); Embedding(4, 2, padding_idx=-1)"
LOSSES = {
    "values": """MSELoss(); MSELoss(reduction='sum'); L1Loss(); L1Loss(reduction='none'); HuberLoss();
        HuberLoss(delta=0.25); SmoothL1Loss(); SmoothL1Loss(beta=0.5); BCELoss(); BCELoss(weight);
        BCEWithLogitsLoss(); BCEWithLogitsLoss(pos_weight=weight, reduction='sum')""",
    "labels": """NLLLoss(); NLLLoss(weight, ignore_index=1); CrossEntropyLoss();
        CrossEntropyLoss(weight=weight, label_smoothing=0.1); CrossEntropyLoss(ignore_index=0, reduction='sum')""",
}


def calls(text: str) -> list[str]:
    return [call.strip() for call in text.split(";")]


def record_layer(call: str, inputs: list[Any]) -> Record:
    """Two passes in training and one in evaluation. An input is a shape, "labels" or "values" (in [0, 1))."""
    layer = eval(f"nn.{call}", {"nn": nn, "weight": pattern([4], 7) + 1.5}).double()
    record = {"lua": to_lua(call), "inputs": inputs, "text": repr(layer), "keys": list(layer.state_dict())}
    fill(layer)
    outputs = []
    for turn in range(3):
        made = {"labels": torch.tensor([3, 0, 1, 1, 2])}
        tensors = [
            pattern(kind, 20 + turn) if isinstance(kind, list) else made.get(kind, pattern(ROWS, 30 + at) / 2 + 0.5)
            for at, kind in enumerate(inputs)
        ]
        outputs.append(digest(layer.train(turn < 2)(*tensors)))
    return record | {"outputs": outputs, "state": [digest(tensor) for tensor in layer.state_dict().values()]}


def record_layers() -> list[Record]:
    records = [record_layer(call, [list(shape)]) for shape, text in LAYERS.items() for call in calls(text)]
    records += [record_layer(call, ["labels"]) for call in calls(EMBEDDINGS)]
    return records + [record_layer(call, ["values", kind]) for kind, text in LOSSES.items() for call in calls(text)]


OPTIMIZERS = """SGD(p); SGD(p, 0.1, 0.9); SGD(p, lr=0.1, momentum=0.8, dampening=0.3, weight_decay=0.1);
    SGD(p, lr=0.05, momentum=0.9, nesterov=True, weight_decay=0.01, maximize=True); Adam(p);
    Adam(p, lr=0.1, betas=(0.3, 0.9), eps=0.01, weight_decay=0.1); Adam(p, 0.1, (0.8, 0.5), amsgrad=True);
    Adam(p, lr=0.05, maximize=True, weight_decay=0.2); AdamW(p); AdamW(p, lr=0.1, weight_decay=0.3, amsgrad=True);
    RMSprop(p); RMSprop(p, lr=0.02, alpha=0.8, eps=0.01, weight_decay=0.1, momentum=0.7);
    RMSprop(p, centered=True, alpha=0.9); RMSprop(p, centered=True, momentum=0.5, maximize=True); Adadelta(p);
    Adadelta(p, lr=0.5, rho=0.6, eps=0.01, weight_decay=0.1, maximize=True)"""


def record_optimizer(call: str) -> Record:
    """Six steps on 35 elements, which is past two of the widest vectors. The rate halves after the third."""
    parameter = nn.Parameter(pattern([35], 1))
    optimizer = eval(f"optim.{call}", {"optim": torch.optim, "p": [parameter]})
    for step in range(6):
        parameter.grad = pattern([35], 2 + step)
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.5 if step == 2 else 1
    state = {name: digest(value) for name, value in optimizer.state[parameter].items() if name != "step"}
    return {"lua": to_lua(call), "result": parameter.tolist(), "state": state}


SCHEDULES = """StepLR(o, 3); StepLR(o, step_size=2, gamma=0.5); MultiStepLR(o, [0, 4, 4, 9], gamma=0.5);
    ExponentialLR(o, 0.9); CosineAnnealingLR(o, 5); CosineAnnealingLR(o, T_max=12, eta_min=0.001); LinearLR(o);
    LinearLR(o, 0.01, total_iters=8); LinearLR(o, 1, 0, 6); LambdaLR(o, inverse); LambdaLR(o, [inverse, square]);
    SequentialLR(o, warm_up, [3]); SequentialLR(o, schedulers=three, milestones=[2, 7]); ReduceLROnPlateau(o);
    ReduceLROnPlateau(o, patience=1, factor=0.5, threshold=0.05, cooldown=2);
    ReduceLROnPlateau(o, 'max', 0.1, 0, min_lr=[0.002, 0], eps=0.00001);
    ReduceLROnPlateau(o, patience=2, threshold=0.3, threshold_mode='abs'); OneCycleLR(o, 0.5, 21);
    OneCycleLR(o, [1, 0.1], epochs=4, steps_per_epoch=6, anneal_strategy='linear', three_phase=True, div_factor=10);
    OneCycleLR(o, 0.5, 25, pct_start=0.0, cycle_momentum=False, final_div_factor=2)"""
METRICS = [5, 4, 3.9, 3.95, 3.8, 4, 3, 3, 3.1, 2.9999, 3.2, 3.3, 3, 3.1, 3.5, 3.1, 3.2, 3, 3.4, 3.1]


def record_schedule(call: str) -> Record:
    """The rates of two groups, at the start and after each of twenty steps."""
    groups = [{"params": [nn.Parameter(torch.zeros(1))], "lr": rate} for rate in (0.1, 0.02)]
    o = torch.optim.SGD(groups)
    lr = torch.optim.lr_scheduler
    names: Record = {"o": o, "lr": lr, "inverse": lambda epoch: 1 / (1 + epoch), "square": lambda epoch: epoch**2}
    if "warm_up" in call:
        names["warm_up"] = [lr.LinearLR(o, 0.1, total_iters=3), lr.CosineAnnealingLR(o, 10)]
    if "three" in call:
        names["three"] = [lr.ExponentialLR(o, 0.5), lr.LinearLR(o, 0.2), lr.StepLR(o, 4)]
    scheduler = eval(f"lr.{call}", names)
    rates = [[group["lr"] for group in o.param_groups]]
    momenta = []
    for metric in METRICS:
        o.step()
        scheduler.step(*([metric] if "Plateau" in call else []))
        rates.append([group["lr"] for group in o.param_groups])
        momenta.append(o.param_groups[1]["momentum"])
    record: Record = {"lua": to_lua(call), "metrics": METRICS if "Plateau" in call else [], "rates": rates}
    return record | {"momenta": momenta} if any(momenta) else record


CLIPPING = """clip_grad_norm_(p, 1); clip_grad_norm_(p, 100); clip_grad_norm_(p, 2, 1);
    clip_grad_norm_(p, max_norm=0.5, norm_type=3.5); clip_grad_norm_(p, 0.25, 'inf'); clip_grad_value_(p, 0.3)"""


def record_clipping(call: str) -> Record:
    parameters = [nn.Parameter(pattern(shape, 1)) for shape in ([3, 5], [], [2, 3, 2, 2], [4])]
    gradients = [pattern(list(parameter.shape), salt) for salt, parameter in enumerate(parameters[:3], 1)]
    for parameter, gradient in zip(parameters, gradients, strict=False):
        parameter.grad = gradient
    norm = eval(f"utils.{call}", {"utils": nn.utils, "p": parameters})
    record = {"lua": to_lua(call), "gradients": [digest(gradient) for gradient in gradients]}
    return record if norm is None else record | {"norm": norm.item()}


def twenty_losses(name: str, batch: int, call: str, dtype: torch.dtype) -> list[float]:
    """Each step takes a new batch. The target is a smooth function of the input."""
    model = cot_models.build(name, 0.0).to(dtype)
    fill(model)
    optimizer = eval(f"optim.{call}", {"optim": torch.optim, "p": model.parameters()})
    losses = []
    for step in range(20):
        x = pattern([batch, 2, 10, 10], 200 + step).to(dtype)
        target = x[:, :1] * 2 + x[:, 1:].square()
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), target[:, :, 2:8, 2:8] if name == "okamura" else target)
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return losses


def record_model(name: str) -> Record:
    model = cot_models.build(name, 0.0).double()
    fill(model)
    x = pattern([3, 2, 10, 10], 100)
    return {
        "name": name,
        "keys": " ".join(f"{key}{list(value.shape)}".replace(" ", "") for key, value in model.state_dict().items()),
        "outputs": [digest(model.train(training)(x)) for training in (True, False)],
    }


# With its usual eps, Adam moves a weight as far for a gradient that is only rounding error as for any other, and
# CloudUNet's runs in two precisions soon differ by a percent. The run with a larger eps is the sharper test.
TRAINING = [
    ("okamura", 32, "Adam(p, lr=0.001, weight_decay=1e-5)"),
    ("cloudunet", 8, "Adam(p, lr=0.001, weight_decay=1e-5)"),
    ("cloudunet", 8, "Adam(p, lr=0.001, eps=0.1, weight_decay=1e-5)"),
]


def record_training(name: str, batch: int, call: str) -> Record:
    single, double = (twenty_losses(name, batch, call, dtype) for dtype in (torch.float32, torch.float64))
    return {"name": name, "batch": batch, "lua": to_lua(call), "float32": single, "float64": double}


def main() -> None:
    torch.set_num_threads(1)
    recordings = {
        "layers": record_layers(),
        "optimizers": [record_optimizer(call) for call in calls(OPTIMIZERS)],
        "schedules": [record_schedule(call) for call in calls(SCHEDULES)],
        "clipping": [record_clipping(call) for call in calls(CLIPPING)],
        "models": [record_model(name) for name in cot_models.NAMES],
        "training": [record_training(*run) for run in TRAINING],
    }
    for name, records in recordings.items():
        lines = [json.dumps(record, separators=(",", ":"), allow_nan=False) for record in records]
        (FOLDER / "recorded" / f"{name}.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
