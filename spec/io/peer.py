"""NumPy, h5py and safetensors as peers of dl.io.

`peer.py fixtures` writes fixtures/ again. `peer.py read FILE...` prints what the libraries see, as a JSON line a file.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

TYPES = ["bool", "float16", "float32", "float64"] + [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]
METADATA = {"model": "okamura", "note": "τ ± 1"}


def write_oddities(path: Path) -> None:
    with h5py.File(path, "w") as file:
        file["group/values"] = np.array([1.5, -2.5], ">f8")
        file["group/self"] = file["group"]
        file["group/root"] = file["/"]
        file["ping"] = h5py.SoftLink("/pong")
        file["pong"] = h5py.SoftLink("/ping")
        file["shortcut"] = h5py.SoftLink("/group")
        file["outside"] = h5py.ExternalLink("types.h5", "/int8")
        file["complex"] = np.array([1j], "c8")
        file["text"] = "words"
        file["bool_bytes"] = np.array([0, 1, 2, 255], "u1").view(bool)
        file["nine_dims"] = np.zeros((1,) * 9, "u1")
        file.create_dataset("gzip", data=np.arange(64, dtype="i4"), compression="gzip", shuffle=True, fletcher32=True)
        file.create_dataset("petabytes", (2**25, 2**25), "f4", chunks=(1, 1))
        file.create_dataset("overflow", (2**31, 2**31), "f8", chunks=(1, 1))
        file.create_dataset("filled", (3,), "f4", fillvalue=7)
        file.create_dataset("never_filled", (300,), "f4", chunks=(100,), fill_time="never")
        file.attrs.update(fixed=np.bytes_("short"), number=3)


def write_fixtures(folder: Path) -> None:
    grid = np.arange(6).reshape(2, 3)
    arrays: dict[str, Any] = {name: grid.astype(name) for name in TYPES}
    arrays.update(scalar=np.array(2.5, "f4"), empty=np.zeros((0, 3), "f4"))
    np.save(folder / "plain.npy", grid.astype("f4"))
    np.save(folder / "fortran_big_endian.npy", np.asfortranarray(np.arange(24).reshape(2, 3, 4).astype(">i2")))
    np.savez(folder / "types.npz", **arrays)
    np.savez_compressed(folder / "deflated.npz", ramp=np.arange(100.0), words=np.array(["a", "b"]))
    safetensors.numpy.save_file(arrays, folder / "types.safetensors", METADATA)
    with h5py.File(folder / "types.h5", "w") as file:
        file.update(arrays)
        file.attrs.update(METADATA)
    write_oddities(folder / "oddities.h5")
    with h5py.File(folder / "latest.h5", "w", libver="latest") as file:
        file.create_dataset("ramp", data=np.arange(4.0), compression="gzip")


def read(path: Path) -> dict[str, Any]:
    arrays: dict[str, NDArray[Any]] = {}
    metadata: dict[str, str] = {}
    if path.suffix == ".npy":
        arrays["array"] = np.load(path)
    elif path.suffix == ".npz":
        arrays.update(np.load(path))
    elif path.suffix == ".safetensors":
        arrays = safetensors.numpy.load_file(path)
        metadata = safetensors.safe_open(path, "numpy").metadata() or {}  # type: ignore[no-untyped-call, unused-ignore]
    else:
        with h5py.File(path) as file:
            names: list[str] = []
            file.visit(names.append)
            arrays = {name: np.asarray(file[name]) for name in names if isinstance(file[name], h5py.Dataset)}
            metadata = dict(file.attrs)
    seen = {name: {"dtype": x.dtype.name, "shape": x.shape, "values": x.tolist()} for name, x in arrays.items()}
    return {"arrays": seen, "metadata": metadata}


if __name__ == "__main__":
    if sys.argv[1:] == ["fixtures"]:
        write_fixtures(Path(__file__).parent / "fixtures")
    elif sys.argv[1:2] == ["read"]:
        for argument in sys.argv[2:]:
            print(json.dumps(read(Path(argument))))
    else:
        sys.exit(__doc__)
