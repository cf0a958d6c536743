"""A layer with a weight: its passes, the operations and bytes of each, and the job that bench/layers/ takes."""

from dataclasses import dataclass, replace

from contest import BENCH, DLRUN

from parts.session import Session

PASSES = ("forward", "input gradient", "weight gradient", "forward and back")  # in the order of layer.h
KINDS = ("conv", "transposed", "linear", "matmul", "lstm")


@dataclass(frozen=True)
class Layer:
    """Images and windows are square. A matmul is [batch, inputs] by [inputs, outputs]; an lstm has `size` steps."""

    kind: str
    inputs: int
    outputs: int
    batch: int = 128
    size: int = 1
    window: int = 1
    padding: int = 0
    stride: int = 1
    groups: int = 1
    bias: int = 0
    first: int = 0  # whether its input needs no gradient

    def __str__(self) -> str:
        words = f"{self.kind} {self.inputs}→{self.outputs}"
        if self.kind not in ("conv", "transposed"):
            return f"{words} on {self.batch}" + f"×{self.size}" * (self.kind == "lstm")
        extras = f", stride {self.stride}" * (self.stride > 1) + f", {self.groups} groups" * (self.groups > 1)
        return f"{words} {self.window}×{self.window}{extras} on {self.batch}×{self.size}×{self.size}"

    @property
    def out_size(self) -> int:
        if self.kind == "transposed":
            return (self.size - 1) * self.stride + self.window - 2 * self.padding
        return (self.size + 2 * self.padding - self.window) // self.stride + 1

    @property
    def passes(self) -> list[str]:
        only = {"matmul": [PASSES[0]], "lstm": [PASSES[3]]}
        return only.get(self.kind, [name for name in PASSES[:3] if not (self.first and name == "input gradient")])

    @property
    def weights(self) -> int:
        if self.kind == "lstm":
            return 4 * self.outputs * (self.inputs + self.outputs)
        return self.inputs * self.outputs // self.groups * self.window**2

    @property
    def operations(self) -> int:
        """Of one pass, done directly and with the padding's zeros, whatever algorithm runs."""
        if self.kind == "lstm":
            return 3 * 2 * self.batch * self.size * self.weights
        return 2 * self.batch * (self.size if self.kind == "transposed" else self.out_size) ** 2 * self.weights

    @property
    def traffic(self) -> int:
        """The bytes of one pass, if it touches each operand once."""
        if self.kind == "lstm":
            return 2 * 4 * (self.batch * self.size * (self.inputs + self.outputs) + self.weights)
        return 4 * (self.batch * (self.inputs * self.size**2 + self.outputs * self.out_size**2) + self.weights)

    def job(self, name: str) -> str:
        sizes = (self.batch, self.inputs, self.outputs, self.size, self.out_size)
        settings = (self.window, self.padding, self.stride, self.groups, self.bias)
        return " ".join(map(str, (self.kind, PASSES.index(name), *sizes, *settings)))


def layer(text: str) -> Layer:
    """From a text such as conv,inputs=16,outputs=32,size=8,window=3,padding=1."""
    kind, *pairs = text.split(",")
    made = Layer(kind, **{name: int(value) for name, value in (pair.split("=") for pair in pairs)})
    sizes = (made.batch, made.inputs, made.outputs, made.size, made.window, made.stride, made.groups)
    if kind not in KINDS or min(sizes) < 1 or made.out_size < 1 or made.padding < 0:
        raise ValueError(text)
    if made.inputs % made.groups or made.outputs % made.groups:
        raise ValueError(text)
    return made


def layers_of(session: Session, model: str) -> list[Layer]:
    """One for each call in the forward pass."""
    lines = session.output_of([*DLRUN, f"{BENCH}/list_layers.lua", model], 1) or ""
    return [replace(layer(line), batch=session.batch(model)) for line in lines.splitlines()]
