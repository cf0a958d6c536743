"""Records what PyTorch makes of published weights, in published.json.

Usage: record_published.py DATA, with timm and transformers installed. DATA is the folder that holds cot/.
"""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import timm
import torch
import transformers

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "pytorch"))
SAMPLES = 250


def sampled(output: torch.Tensor) -> dict[str, Any]:
    """Every `step`-th value, and the largest magnitude."""
    flat = output.flatten()
    step = flat.numel() // SAMPLES | 1
    values = [float(f"{value:.7g}") for value in flat[::step].tolist()]
    return {"shape": list(output.shape), "scale": flat.abs().max().item(), "step": step, "values": values}


def cam(data: Path) -> dict[str, Any]:
    model = importlib.import_module("cot_models").build("cam").eval()
    model.load_state_dict(torch.load(data / "cot/pretrained/cam_fold_4.pth", map_location="cpu"))
    with h5py.File(data / "cot/original/LES_profile_00001.hdf5") as file:
        scene = np.stack([file[f"Reflectance_{band}_(100m resolution)"] for band in ("0p66", "2p13")])
    mean, std = np.reshape([0.1170, 0.0963], (2, 1, 1)), np.reshape([0.1903, 0.1261], (2, 1, 1))
    return sampled(model(torch.from_numpy((scene - mean) / std).float()[None]))


def resnet(name: str) -> dict[str, Any]:
    ramp = torch.arange(2 * 3 * 224 * 224, dtype=torch.float64).reshape(2, 3, 224, 224)
    return sampled(timm.create_model(name, pretrained=True).eval()((ramp * ramp * 1e-6).sin().float()))


def gpt2(name: str) -> dict[str, Any]:
    texts = ["The quick brown fox jumps over the lazy dog", "One, two, three, four, five"]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(texts)["input_ids"]
    logits = transformers.GPT2LMHeadModel.from_pretrained(name, use_kernels=False).eval()(torch.tensor(tokens)).logits
    return {**sampled(logits), "tokens": tokens, "likeliest": logits.argmax(-1).tolist()}


with torch.no_grad():
    records = {
        "versions": {module.__name__: module.__version__ for module in (torch, timm, transformers)},
        "cam": cam(Path(sys.argv[1])),
        "resnet18": resnet("resnet18.a1_in1k"),
        "resnet50": resnet("resnet50.a1_in1k"),
        "distilgpt2": gpt2("distilbert/distilgpt2"),
    }
(HERE / "published.json").write_text(json.dumps(records, separators=(",", ":")) + "\n")
