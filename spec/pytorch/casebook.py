"""What a file in cases/ is written with. README.md explains the fields."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

NAN = float("nan")
INF = float("inf")
REAL = "real"  # float64 in one run of the case and float32 in another
FLOAT_TYPES = (REAL, "float64", "float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str
    grad: bool
    low: float = 0
    high: float = 0
    whole: bool = False
    values: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Case:
    name: str
    torch: str
    lua: str
    inputs: dict[str, Input]
    tolerance: float | None
    skip: tuple[str, ...]
    error: str | None


def floats(*shape: int, low: float = -2, high: float = 2, dtype: str = REAL, grad: bool = True) -> Input:
    """Seeded values in [low, high)."""
    return Input(shape, dtype, grad, low, high)


def ints(*shape: int, low: int = 0, high: int = 10, dtype: str = "int64") -> Input:
    """Seeded whole numbers in [low, high). With a floating-point type they make ties."""
    return Input(shape, dtype, dtype in FLOAT_TYPES, low, high, whole=True)


def bools(*shape: int) -> Input:
    return ints(*shape, high=2, dtype="bool")


def given(values: Any, dtype: str = REAL, grad: bool = True) -> Input:
    """A number or nested lists of numbers. Only floating-point types get a gradient."""
    shape: list[int] = []
    flat = [values]
    while flat and isinstance(flat[0], (list, tuple)):
        shape.append(len(flat[0]))
        flat = [item for row in flat for item in row]
    return Input(tuple(shape), dtype, grad and dtype in FLOAT_TYPES, values=tuple(float(item) for item in flat))


def case(
    name: str,
    torch: str,
    lua: str,
    /,
    *,
    tolerance: float | None = None,
    skip: Sequence[str] = (),
    error: str | None = None,
    **inputs: Input,
) -> Case:
    unknown = set(skip) - {"float32", "layouts", "step", "differences"}
    if unknown:
        raise ValueError(f"{name}: cannot skip {sorted(unknown)}")
    return Case(name, torch, lua, inputs, tolerance, tuple(skip), error)
