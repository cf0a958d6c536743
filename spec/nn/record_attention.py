"""As record.py, for spec/nn/attention_spec.lua."""

import importlib
import json
import math
import re
from typing import Any

import torch
from torch import nn

shared = importlib.import_module("record")

# x and y are sequences of 3 and 4 steps, in batches of 2, with the steps first; X and Y have the batch first.
SHAPES = {"x": [3, 2, 6], "y": [4, 2, 6], "X": [2, 3, 6], "Y": [2, 4, 6], "narrow": [4, 2, 5], "one": [3, 6]}
SHAPES |= {"bias": [3, 4], "head_bias": [4, 3, 4], "own_bias": [2, 3, 3], "key_bias": [2, 4]}
MASKS = {
    "future": [[0, 1, 1], [0, 0, 1], [0, 0, 0]],
    "barred": [[0, 1, 0, 0], [1, 1, 0, 1], [0, 0, 0, 1]],
    "x_padding": [[0, 0, 1], [0, 0, 0]],
    "y_padding": [[0, 0, 0, 0], [0, 1, 0, 1]],
    "all_padding": [[1, 1, 1, 1], [0, 1, 0, 1]],
    "one_padding": [0, 1, 0],
}
CASES = [
    ("MultiheadAttention(6, 2)", "x, x, x"),
    ("MultiheadAttention(6, 2, 0.5)", "x, y, y, y_padding, True, barred, False"),
    ("MultiheadAttention(6, 2, bias=False, batch_first=True)", "X, Y, Y, key_bias, attn_mask=head_bias"),
    ("MultiheadAttention(6, 3, kdim=5)", "x, narrow, y, attn_mask=bias, need_weights=False"),
    ("MultiheadAttention(6, 2, add_bias_kv=True, add_zero_attn=True)", "x, y, y, y_padding, attn_mask=barred"),
    ("MultiheadAttention(6, 2)", "x, y, y, all_padding, False"),
    ("MultiheadAttention(6, 2)", "one, one, one, one_padding, average_attn_weights=False"),
    ("MultiheadAttention(6, 2, batch_first=True)", "one, one, one, attn_mask=own_bias"),
    ("MultiheadAttention(6, 1)", "x, x, x, attn_mask=future, is_causal=True"),
    ("TransformerEncoderLayer(6, 2, 8)", "x"),
    ("TransformerEncoderLayer(6, 2, 8, 0.2, 'gelu', 0.01, True, True, False)", "X, future, x_padding"),
    ("TransformerEncoderLayer(6, 3, 8, activation=tanh)", "one, src_mask=future, is_causal=True"),
    ("TransformerEncoder(encoder_layer, 2, norm)", "x, mask=future, src_key_padding_mask=x_padding"),
    ("TransformerDecoderLayer(6, 2, 8, norm_first=True)", "x, y, future, barred, x_padding, y_padding"),
    ("TransformerDecoder(decoder_layer, 2)", "x, y, tgt_mask=future, tgt_is_causal=True"),
    ("Transformer(6, 2, 1, 2, 8)", "y, x, tgt_mask=future, memory_mask=barred, src_key_padding_mask=y_padding"),
    ("Transformer(6, 2, 1, 1, 8, batch_first=True)", "X, Y, future, memory_key_padding_mask=x_padding"),
]


def record_layer(call: str, arguments: str) -> dict[str, Any]:
    """The results in evaluation mode, and the gradients of the parameters, all in one row."""
    parts = {"encoder_layer": nn.TransformerEncoderLayer(6, 2, 8), "decoder_layer": nn.TransformerDecoderLayer(6, 2, 8)}
    layer = eval(f"nn.{call}", {"nn": nn, "norm": nn.LayerNorm(6), "tanh": torch.tanh, **parts}).double().eval()
    shared.fill(layer)
    used = re.findall(r"\w+", arguments)
    shapes = {name: shape for name, shape in SHAPES.items() if name in used}
    masks = {name: mask for name, mask in MASKS.items() if name in used}
    names = {name: shared.pattern(shape, math.prod(shape)) for name, shape in shapes.items()}
    names |= {name: torch.tensor(mask, dtype=torch.bool) for name, mask in masks.items()}
    results = eval(f"layer({arguments})", {"layer": layer, **names})
    results = [result for result in (results if isinstance(results, tuple) else [results]) if result is not None]
    torch.autograd.backward([(result * shared.pattern(list(result.shape), 50)).sum() for result in results])
    return {
        "lua": shared.to_lua(call),
        "call": shared.to_lua(f"layer({arguments})"),
        "shapes": shapes,
        "masks": masks,
        "keys": " ".join(layer.state_dict()),
        "results": [shared.digest(result) for result in results],
        "gradients": shared.digest(torch.cat([parameter.grad.flatten() for parameter in layer.parameters()])),
    }


def main() -> None:
    torch.set_num_threads(1)
    lines = [json.dumps(record_layer(*case), separators=(",", ":"), allow_nan=False) + "\n" for case in CASES]
    (shared.FOLDER / "recorded" / "attention.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
