"""Checks ONNX files with onnx.checker, and runs them in ONNX Runtime. Usage: peer.py FOLDER

FOLDER/values.npz holds "NAME.RUN.inK" and "NAME.RUN.outK" for each FOLDER/NAME.onnx. Prints a line for each file:
NAME, a tab, and "ok" or what is wrong.
"""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

Arrays = dict[str, Any]


def difference(got: Any, expected: Any) -> str | None:
    if got.dtype != expected.dtype or got.shape != expected.shape:
        return f"got {got.dtype} {got.shape}, expected {expected.dtype} {expected.shape}"
    if expected.dtype.kind != "f":
        return None if np.array_equal(got, expected) else f"got {got.ravel()[:8]}, expected {expected.ravel()[:8]}"
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-30)
    tolerance = (1e-2 if expected.dtype == np.float16 else 1e-4) * float(scale)
    if np.allclose(got, expected, rtol=0, atol=tolerance, equal_nan=True):
        return None
    return f"got {got.ravel()[:8]}, expected {expected.ravel()[:8]}"


def check(path: Path, runs: dict[str, Arrays]) -> str:
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for run, arrays in runs.items():
        outputs = session.run(None, {entry.name: arrays[f"in{k}"] for k, entry in enumerate(session.get_inputs())})
        for k, got in enumerate(outputs):
            if problem := difference(got, arrays[f"out{k}"]):
                return f"run {run}, output {k}: {problem}"
    return "ok"


def main() -> None:
    folder = Path(sys.argv[1])
    files: dict[str, dict[str, Arrays]] = defaultdict(lambda: defaultdict(dict))
    for key, array in np.load(folder / "values.npz").items():
        name, run, role = key.split(".")
        files[name][run][role] = array
    for name, runs in files.items():
        try:
            verdict = check(folder / f"{name}.onnx", runs)
        except Exception as error:  # noqa: BLE001 - ONNX Runtime's errors share no other base
            verdict = str(error)
        print(name, " ".join(verdict.split()), sep="\t", flush=True)


if __name__ == "__main__":
    main()
