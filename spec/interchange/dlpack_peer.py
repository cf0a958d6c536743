"""Exchanges tensors between libdlrun and NumPy or PyTorch, and prints what it has checked.

Usage: dlpack_peer.py LIBRARY numpy|torch legacy|versioned
"""

from __future__ import annotations

import ctypes
import importlib
import sys
import weakref
from ctypes import c_char_p, c_double, c_int, c_void_p, py_object
from typing import Any

import numpy as np

library, peer, versioned = ctypes.CDLL(sys.argv[1]), importlib.import_module(sys.argv[2]), sys.argv[3] == "versioned"
SUFFIX = "_versioned" if versioned else ""
NAME, USED_NAME = f"dltensor{SUFFIX}".encode(), f"used_dltensor{SUFFIX}".encode()
TYPES = ["bool", "float16", "float32", "float64"] + [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]


def call(function: Any, result: Any, *arguments: Any) -> Any:
    function.restype = result
    return function(*arguments)


ctx = c_void_p(call(library.dlr_context_new, c_void_p, None))


def dlr(name: str, *arguments: Any) -> c_void_p:
    result = call(library[f"dlr_{name}"], c_void_p, ctx, *arguments)
    error = call(library.dlr_error, c_char_p, ctx)
    library.dlr_clear_error(ctx)
    if error:
        raise ValueError(error.decode())
    return c_void_p(result)


def borrow(array: Any) -> c_void_p:
    capsule = py_object(array.__dlpack__(max_version=(1, 0) if versioned else None))
    managed = c_void_p(call(ctypes.pythonapi.PyCapsule_GetPointer, c_void_p, capsule, NAME))
    tensor = dlr(f"from_dlpack{SUFFIX}", managed)
    call(ctypes.pythonapi.PyCapsule_SetName, c_int, capsule, USED_NAME)
    return tensor


class Lent:
    def __init__(self, tensor: c_void_p) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return call(ctypes.pythonapi.PyCapsule_New, py_object, dlr(f"to_dlpack{SUFFIX}", self.tensor), NAME, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def refusal(action: Any) -> str:
    try:
        action()
    except ValueError as error:
        return str(error)
    return ""


def check_types() -> None:
    for name in TYPES + (["bfloat16"] if hasattr(peer, "bfloat16") else []):
        array = peer.asarray([[0, 1, 2], [3, 4, 5]], dtype=getattr(peer, name)).T[1:]
        tensor = borrow(array)
        assert call(library.dlr_dtype_name, c_char_p, library.dlr_dtype_of(tensor)) == name.encode()
        copy = peer.from_dlpack(Lent(dlr("clone", tensor)))
        assert copy.dtype == array.dtype and copy.tolist() == array.tolist()
    for shape in ((), (0, 3)):
        assert peer.from_dlpack(Lent(borrow(peer.ones(shape)))).shape == shape
    assert "lacks the type" in refusal(lambda: borrow(peer.asarray([1j])))
    print("types")


def check_sharing() -> None:
    memory = np.zeros(6, "f4")
    alive = weakref.ref(memory)
    dlr("scope_begin")
    tensor = borrow(peer.asarray(memory)[1::2])
    dlr("fill_", tensor, c_double(2))
    assert memory.tolist() == [0, 2, 0, 2, 0, 2]
    back = peer.from_dlpack(Lent(tensor))
    memory[1] = 5
    del memory
    dlr("scope_end")
    assert alive() is not None and back.tolist() == [5, 2, 2]
    del back
    dlr("scope_begin")
    dlr("scope_end")
    assert alive() is None
    print("sharing")


def check_read_only() -> None:
    tensor = borrow(np.frombuffer(b"abc", "u1"))
    assert "read-only" in refusal(lambda: dlr("fill_", tensor, c_double(0)))
    assert "read-only" in refusal(lambda: dlr("to_dlpack", tensor))
    assert not np.from_dlpack(Lent(tensor)).flags.writeable
    print("read-only")


check_types()
check_sharing()
if versioned:
    check_read_only()
survivor = peer.from_dlpack(Lent(dlr("clone", borrow(peer.ones(1000)))))
library.dlr_context_free(ctx)
assert survivor.sum() == 1000
del survivor
print("after the context")
