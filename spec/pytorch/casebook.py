"""What a file in cases/ is written with. README.md explains the fields."""

from __future__ import annotations

import ast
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


class _ToLua(ast.NodeTransformer):
    """Replaces what Lua spells differently by a name that holds the Lua text."""

    def text(self, node: ast.AST) -> str:
        return ast.unparse(self.visit(node))

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        spelled = {"True": "true", "False": "false", "None": "nil"}.get(repr(node.value))
        return ast.Name(spelled) if spelled else node

    def visit_List(self, node: ast.List) -> ast.AST:
        return ast.Name("{" + ", ".join(map(self.text, node.elts)) + "}")

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.Constant(node.attr) if ast.unparse(node.value) == "torch" else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Attribute):
            raise TypeError(f"{ast.unparse(node)} needs its own Lua expression")
        arguments = [self.text(argument) for argument in node.args]
        if node.keywords:
            arguments.append("{" + ", ".join(f"{item.arg} = {self.text(item.value)}" for item in node.keywords) + "}")
        receiver = self.text(node.func.value)
        if isinstance(node.func.value, (ast.BinOp, ast.UnaryOp)):
            receiver = f"({receiver})"
        prefix = "dl." if receiver in ("torch", "F") else f"{receiver}:"
        return ast.Name(f"{prefix}{node.func.attr}({', '.join(arguments)})")


def translated(torch: str, note: str = "", error: str | None = None, /, **inputs: Input) -> Case:
    """A case whose Lua is what a PyTorch user would guess, named by its expression and a note."""
    *statements, last = ast.parse(torch).body
    if not isinstance(last, ast.Expr):
        raise TypeError(f"{torch} does not end in an expression")
    parts = [("local " if isinstance(item, ast.Assign) else "") + _ToLua().text(item) for item in statements]
    results = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
    parts.append("return " * bool(statements) + ", ".join(_ToLua().text(result) for result in results))
    return Case(f"{torch} {note}".strip(), torch, "; ".join(parts).replace("**", "^"), inputs, None, (), error)
