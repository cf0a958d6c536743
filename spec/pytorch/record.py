"""Runs the cases of cases/FAMILY.py in PyTorch and writes recorded/FAMILY.jsonl, a line for each case."""

from __future__ import annotations

import argparse
import json
import math
import runpy
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from casebook import REAL, Case, Input
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Record = dict[str, Any]

HERE = Path(__file__).resolve().parent
TOLERANCES = {"float64": 1e-9, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
LONGEST_LIST = 64

# These and sequence() have twins in numbers.lua.
BUCKETS = 37
INPUT_SEED, UPSTREAM_SEED, DIRECTION_SEED, FOLD_SEED = 0, 100, 200, 300
STEP = 1e-6


def sequence(seed: int, count: int, low: float, high: float) -> Array:
    """Lehmer's generator, whose products are exact in Lua's doubles."""
    state = (seed + 1) * (seed + 7) * 7919 % 2147483647
    values = np.empty(count)
    for i in range(-3, count):
        state = state * 48271 % 2147483647
        if i >= 0:
            values[i] = state / 2147483647
    return low + (high - low) * values


def rounded(values: Array) -> Array:
    """Inputs are float32 numbers, so that the float64 run is the exact answer to the float32 one."""
    return values.astype(np.float32).astype(np.float64)


def input_values(spec: Input, number: int) -> Array:
    if spec.values is not None:
        values = np.array(spec.values, dtype=np.float64)
        return rounded(values) if spec.dtype == REAL else values
    values = sequence(INPUT_SEED + number, math.prod(spec.shape), spec.low, spec.high)
    return np.floor(values) if spec.whole else rounded(values)


def type_name(x: torch.Tensor) -> str:
    return str(x.dtype).removeprefix("torch.")


def flat(x: torch.Tensor) -> Array:
    return np.array(x.detach().to(torch.float64).reshape(-1).numpy(), dtype=np.float64)


def text(values: Any, digits: int) -> str:
    """The largest doubles keep all their digits, since rounding could make them infinite."""
    return " ".join(f"{value:.{digits if abs(value) < 1e308 else 17}g}" for value in values)


@dataclass
class Run:
    results: list[torch.Tensor]
    gradients: dict[str, torch.Tensor]
    loss: float

    def labelled(self) -> list[tuple[str, torch.Tensor]]:
        results = [(f"result {k}", y) for k, y in enumerate(self.results, 1)]
        return results + [(f"gradient of {name}", dx) for name, dx in self.gradients.items()]


def evaluate(case: Case, precision: str, values: dict[str, Array]) -> Run:
    inputs = {}
    for name, spec in case.inputs.items():
        dtype = getattr(torch, precision if spec.dtype == REAL else spec.dtype)
        inputs[name] = torch.tensor(values[name].reshape(spec.shape)).to(dtype).requires_grad_(spec.grad)
    names = {"torch": torch, "F": torch.nn.functional, "inf": math.inf, "nan": math.nan, **inputs}
    names[REAL] = getattr(torch, precision)
    statements, _, expression = case.torch.rpartition(";")
    exec(statements, names)  # noqa: S102
    outcome = eval(expression.strip(), names)
    results = [outcome] if isinstance(outcome, torch.Tensor) else list(outcome)

    loss = torch.zeros((), dtype=torch.float64)
    for k, y in enumerate(results, 1):
        if y.requires_grad:
            upstream = rounded(sequence(UPSTREAM_SEED + k, y.numel(), -1, 2)).reshape(tuple(y.shape))
            loss = loss + (y * torch.tensor(upstream).to(y.dtype)).sum()
    gradients = {}
    if loss.requires_grad:
        loss.backward()
        leaves = {name: x for name, x in inputs.items() if case.inputs[name].grad}
        gradients = {name: torch.zeros_like(x) if x.grad is None else x.grad for name, x in leaves.items()}
    return Run(results, gradients, loss.item())


def typical_size(values: Array) -> float:
    """What an error is measured against, where the expected value itself is near zero."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(f"{max(float(np.median(sizes)) if sizes.size else 0.0, 0.05):.2g}")


def distance(values: Array, exact: Array) -> float:
    finite = np.isfinite(exact)
    if values.shape != exact.shape or not np.array_equal(values[~finite], exact[~finite], equal_nan=True):
        return math.inf
    errors = np.abs(values[finite] - exact[finite]) / (np.abs(exact[finite]) + typical_size(exact))
    return float(np.nan_to_num(errors, nan=math.inf).max(initial=0))


def encode_values(values: Array, digits: int, whole: bool) -> Record:
    """Lists a short tensor, and folds a long one into weighted sums in which every element counts."""
    if whole or values.size <= LONGEST_LIST:
        return {"values": text(values, digits)}
    finite = np.isfinite(values)
    terms = np.where(finite, values, 0) * sequence(FOLD_SEED, values.size, 0.5, 1.5)
    record = {"sums": text([math.fsum(terms[bucket::BUCKETS]) for bucket in range(BUCKETS)], max(digits, 11))}
    if not finite.all():
        record["special"] = " ".join(f"{position} {values[position]}" for position in np.flatnonzero(~finite))
    return record


def encode_run(case: Case, run: Run, exact: Run | None, whole: bool) -> list[Record]:
    """`exact` is the float64 run. Values that differ from its own only by rounding are left out."""
    limits = {**TOLERANCES, "float32": case.tolerance or TOLERANCES["float32"]}
    types = [type_name(y) for y in run.results] + [spec.dtype for spec in case.inputs.values()]
    coarsest = max([limits.get(name, 0) for name in types] + [limits["float32"] if exact else 0])
    exact_values = {label: flat(x) for label, x in exact.labelled()} if exact else {}
    records = []
    for label, x in run.labelled():
        values, tolerance = flat(x), limits.get(type_name(x), 0)
        record: Record = {"label": label, "dtype": type_name(x), "shape": list(x.shape)}
        if x.requires_grad:
            record["tracked"] = True
        if tolerance:
            tolerance = max(tolerance, min(coarsest, limits["float32"]) if label.startswith("result") else coarsest)
            record["typical"] = typical_size(values)
        gap = distance(values, exact_values[label]) if label in exact_values else math.inf
        if gap <= 10 * tolerance:
            tolerance = max(tolerance, float(f"{4 * gap:.1g}"))
        else:
            record |= encode_values(values, 17 if tolerance == 0 else 11 if tolerance < 1e-6 else 7, whole)
        records.append(record | {"tolerance": tolerance})
    return records


def is_smooth(case: Case, run: Run, values: dict[str, Array]) -> bool:
    """Whether PyTorch's own gradients agree with finite differences: not so at a kink, a tie or a detach."""
    if any(x.is_floating_point() and x.dtype != torch.float64 for _, x in run.labelled()):
        return False
    for number, name in enumerate(case.inputs, 1):
        if name in run.gradients:
            direction = sequence(DIRECTION_SEED + number, values[name].size, -1, 1)
            up, down = (evaluate(case, "float64", values | {name: values[name] + h * direction}) for h in (STEP, -STEP))
            terms = flat(run.gradients[name]) * direction
            error = abs((up.loss - down.loss) / (2 * STEP) - terms.sum())
            if not error <= 1e-7 * (1 + np.abs(terms).sum()) < math.inf:
                return False
    return bool(run.gradients)


def encode_input(name: str, spec: Input) -> Record:
    record: Record = {"name": name, "dtype": spec.dtype, "shape": spec.shape, "grad": spec.grad}
    if spec.values is not None:
        return record | {"values": " ".join(repr(value).removesuffix(".0") for value in spec.values)}
    return record | {"whole" if spec.whole else "range": [spec.low, spec.high]}


def record_case(case: Case, whole: bool) -> Record:
    values = {name: input_values(spec, number) for number, (name, spec) in enumerate(case.inputs.items(), 1)}
    record: Record = {"name": case.name, "lua": case.lua}
    record["inputs"] = [encode_input(name, spec) for name, spec in case.inputs.items()]
    if case.error is not None:
        try:
            evaluate(case, "float32", values)
        except (RuntimeError, IndexError, ValueError, TypeError):
            return record | {"error": case.error}
        raise ValueError("PyTorch accepts what the case says is an error")
    exact = evaluate(case, "float64", values)
    record["float64"] = encode_run(case, exact, None, whole)
    uses_real = REAL in case.torch or any(spec.dtype == REAL for spec in case.inputs.values())
    if uses_real and "float32" not in case.skip:
        record["float32"] = encode_run(case, evaluate(case, "float32", values), exact, whole)
    smooth = "differences" not in case.skip and is_smooth(case, exact, values)
    return record | {"skip": sorted({*case.skip, *([] if smooth else ["differences"])})}


def record_family(family: str, whole: bool) -> None:
    cases: list[Case] = runpy.run_path(str(HERE / "cases" / f"{family}.py"))["CASES"]
    records: dict[str, Record] = {}
    for case in cases:
        if case.name in records:
            sys.exit(f"{family}: two cases are named {case.name!r}")
        try:
            records[case.name] = record_case(case, whole)
        except Exception as error:
            error.add_note(f"in the case {case.name!r} of {family}")
            raise
    lines = [{"torch": torch.__version__.partition("+")[0]}, *records.values()]
    content = "".join(json.dumps(line, separators=(",", ":"), allow_nan=False) + "\n" for line in lines)
    (HERE / "recorded" / f"{family}.jsonl").write_text(content)
    smooth = sum("differences" not in record.get("skip", ["differences"]) for record in records.values())
    print(f"{family}: {len(cases)} cases, {smooth} with finite differences, {len(content) // 1024} kB")


def main() -> None:
    families = sorted(path.stem for path in (HERE / "cases").glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", nargs="*", help=f"any of {', '.join(families)}; all by default")
    parser.add_argument("--whole", action="store_true", help="list every element, to look into a failure")
    options = parser.parse_args()
    for family in options.family:
        if family not in families:
            parser.error(f"there is no cases/{family}.py")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for family in options.family or families:
        record_family(family, options.whole)


if __name__ == "__main__":
    main()
