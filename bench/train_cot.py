"""train_cot.py SCENES OUT EPOCHS: fold 0 of scripts/train_cot.lua with okamura, in PyTorch and written for speed.

The patches are cut once with tensor views and stay in memory, with channels last. It leaves out the script's checks of
the data, its comparison with IPA, its plots and its retrieved scenes.
"""

import copy
import json
import math
import sys
from pathlib import Path

import h5py
import torch
from task import twins
from torch import Tensor
from torch.nn.functional import mse_loss

DATASETS = (
    "Reflectance_0p66_(200m resolution)",
    "Reflectance_2p13_(200m resolution)",
    "Cloud_optical_thickness_(200m resolution)",
    "Cloud_fraction_(200m)",
)
SIZE, CENTRE, STRIDE, BATCH, FOLDS = 10, 6, 2, 128, 5
MARGIN = (SIZE - CENTRE) // 2
Patches = tuple[Tensor, Tensor]  # inputs [n, 10, 10, 2] and targets [n, 1, 6, 6]


def read_scene(path: Path) -> Tensor:
    with h5py.File(path) as file:
        return torch.stack([torch.from_numpy(file[name][()]).squeeze() for name in DATASETS]).float().nan_to_num_()


def windows(maps: Tensor, size: int) -> Tensor:
    """[scenes, channels, h, w] as [scenes, rows, columns, size, size, channels]."""
    return maps.unfold(2, size, STRIDE).unfold(3, size, STRIDE).permute(0, 2, 3, 4, 5, 1)


def inner(maps: Tensor) -> Tensor:
    return maps[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


def cut(inputs: Tensor, targets: Tensor, kept: Tensor) -> Patches:
    return windows(inputs, SIZE)[kept], windows(inner(targets), CENTRE)[kept].permute(0, 3, 1, 2)


def batch_loss(model: torch.nn.Module, patches: Patches, chosen: Tensor | slice) -> Tensor:
    return mse_loss(model(patches[0][chosen].permute(0, 3, 1, 2)), patches[1][chosen])


def evaluate(model: torch.nn.Module, patches: Patches) -> float:
    count, total = len(patches[0]), 0.0
    with torch.inference_mode():
        for first in range(0, count, BATCH):
            total += batch_loss(model, patches, slice(first, first + BATCH)).item() * min(BATCH, count - first)
    return total / count


def fit(model: torch.nn.Module, train: Patches, valid: Patches, epochs: int, out: Path) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-5, fused=True)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=10, threshold=1e-3)
    best_loss, best = math.inf, model.state_dict()
    for epoch in range(epochs):
        total = 0.0
        for chosen in torch.randperm(len(train[0])).split(BATCH):
            optimizer.zero_grad()
            loss = batch_loss(model, train, chosen)
            loss.backward()
            optimizer.step()
            total += loss.item() * len(chosen)
        validation = evaluate(model, valid)
        scheduler.step(validation)
        if validation < best_loss:
            best_loss, best = validation, copy.deepcopy(model.state_dict())
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, out / "checkpoint.pt")
        print(f"epoch {epoch + 1}: train {total / len(train[0]):.4f}, validation {validation:.4f}")
    model.load_state_dict(best)
    torch.save(best, out / "model.pt")


def scene_error(model: torch.nn.Module, inputs: Tensor, target: Tensor) -> float:
    """Windows slide at the stride of the output, the last ones flush with the edge, and overlaps are averaged."""
    rows, columns = (torch.tensor([*range(0, side - SIZE, CENTRE), side - SIZE]) for side in target.shape[1:])
    truth = inner(target)[0]

    def at(maps: Tensor, size: int) -> Tensor:
        return maps.unfold(-2, size, 1).unfold(-2, size, 1)[..., rows[:, None], columns, :, :].flatten(-4, -3)

    with torch.inference_mode():
        answers = model(at(inputs, SIZE).transpose(0, 1)).flatten()
        pixels = at(torch.arange(truth.numel()).view(truth.shape), CENTRE).flatten()
        return float(mse_loss((pixels.bincount(answers) / pixels.bincount()).view(truth.shape), truth))


def main(folder: Path, out: Path, epochs: int) -> None:
    torch.manual_seed(0)
    scenes = torch.stack([read_scene(path) for path in sorted(folder.glob("*.hdf5"))])
    inputs, targets = scenes[:, :2], (scenes[:, 2:3] + 0.01).log()
    kept = windows((scenes[:, 3:] > 0.24).float(), SIZE).sum((3, 4, 5)) >= 25
    block = len(scenes) // FOLDS
    testing, validating, training = slice(block), slice(block, 2 * block), slice(2 * block, None)

    deviation, mean = torch.std_mean(windows(inputs[training], SIZE)[kept[training]], (0, 1, 2), correction=0)
    inputs = (inputs - mean[:, None, None]) / deviation[:, None, None]
    test, valid, train = (cut(inputs[part], targets[part], kept[part]) for part in (testing, validating, training))
    counts = kept.sum((1, 2))[: FOLDS * block].view(FOLDS, block).sum(1)
    largest = int(kept.sum() - (counts + counts.roll(-1)).min())  # training set of any fold
    mirrored = torch.randperm(len(train[0]))[: math.ceil(largest / 50) * 50 - len(train[0])]
    train = torch.cat([train[0], train[0][mirrored].flip(1)]), torch.cat([train[1], train[1][mirrored].flip(2)])

    model = twins.build("okamura").to(memory_format=torch.channels_last)
    fit(model, train, valid, epochs, out)
    errors = [scene_error(model, *scene) for scene in zip(inputs[testing], targets[testing], strict=True)]
    summary = {
        "test_loss": sum(errors) / len(errors),
        "test_patch_loss": evaluate(model, test),
        "patches": {"train_with_mirrors": len(train[0])},
    }
    (out / "summary.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
