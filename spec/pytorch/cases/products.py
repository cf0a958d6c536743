"""Matrix products and convolutions."""

from casebook import NAN, Case, bools, case, floats, given, ints

Shape = tuple[int, ...]
Option = int | str | tuple[int, ...]


def matmul(left: Shape, right: Shape, error: str | None = None) -> Case:
    name = f"matmul {list(left)} by {list(right)}"
    return case(name, "a @ b", "a:matmul(b)", a=floats(*left), b=floats(*right), error=error)


def conv(op: str, x: Shape, w: Shape, bias: int = 0, error: str | None = None, **options: Option) -> Case:
    """A convolution with keyword options; `bias` is its length, or 0 for none."""
    python = ", ".join(f"{key}={value!r}" for key, value in options.items())
    lua = "{ " + python.replace("(", "{").replace(")", "}") + " }"
    name = f"{op} {list(x)} {list(w)} {python}".strip()
    if not bias:
        return case(
            name, f"F.{op}(x, w, {python})", f"dl.{op}(x, w, nil, {lua})", x=floats(*x), w=floats(*w), error=error
        )
    return case(
        f"{name} with bias",
        f"F.{op}(x, w, b, {python})",
        f"dl.{op}(x, w, b, {lua})",
        x=floats(*x),
        w=floats(*w),
        b=floats(bias),
        error=error,
    )


def frozen(op: str, x: Shape, w: Shape, learns: str) -> Case:
    """Only the input named by `learns` requires a gradient."""
    return case(
        f"{op} learning only {learns}",
        f"F.{op}(x, w, b)",
        f"dl.{op}(x, w, b)",
        x=floats(*x, grad=learns == "x"),
        w=floats(*w, grad=learns == "w"),
        b=floats(3, grad=learns == "b"),
    )


def in_type(op: str, x: Shape, w: Shape, dtype: str) -> Case:
    return case(
        f"{op} in {dtype}",
        f"F.{op}(x, w, b)",
        f"dl.{op}(x, w, b)",
        x=floats(*x, low=0, dtype=dtype),
        w=floats(*w, low=0, dtype=dtype),
        b=floats(3, low=0, dtype=dtype),
    )


LAYERS = [
    ("linear", (4, 5), (3, 5)),
    ("conv2d", (2, 2, 4, 3), (3, 2, 2, 2)),
    ("conv_transpose2d", (2, 2, 3, 2), (2, 3, 2, 2)),
]

CASES = [
    matmul((7, 5), (5, 19)),
    matmul((13, 37), (37, 2)),
    matmul((1, 33), (33, 21)),
    matmul((5,), (5,)),
    matmul((5,), (5, 3)),
    matmul((3, 5), (5,)),
    matmul((5,), (2, 5, 3)),
    matmul((2, 3, 5), (5,)),
    matmul((2, 3, 5), (5, 4)),
    matmul((3, 5), (2, 5, 4)),
    matmul((2, 1, 3, 5), (3, 5, 4)),
    matmul((1, 3, 5), (2, 5, 1)),
    matmul((3, 0), (0, 4)),
    matmul((0, 3), (3, 4)),
    matmul((0, 2, 3), (3, 4)),
    matmul((2, 3), (4, 5), error="[2, 3] by [4, 5]"),
    matmul((2, 2, 3), (3, 3, 5), error="broadcast"),
    matmul((), (3,), error="at least one dimension"),
    case("matmul with itself", "a @ a.T", "a:matmul(a:transpose(0, 1))", a=floats(4, 9)),
    case("matmul then sum", "(a @ b).sum()", "a:matmul(b):sum()", a=floats(4, 9), b=floats(9, 10)),
    case(
        "matmul of a repeated row", "a.expand(4, 9) @ b", "a:expand({ 4, 9 }):matmul(b)", a=floats(9), b=floats(9, 10)
    ),
    case("matmul of integers", "a @ b", "a:matmul(b)", a=ints(2, 3, 4, low=-9), b=ints(4, 5, low=-9)),
    case(
        "matmul wraps", "a @ b", "a:matmul(b)", a=ints(3, 9, high=99, dtype="int8"), b=ints(9, 2, high=99, dtype="int8")
    ),
    case("matmul of bools", "a @ b", "a:matmul(b)", a=bools(2, 2), b=bools(2, 2), error="bool"),
    case("matmul of two types", "a @ b", "a:matmul(b)", a=floats(2, 2), b=ints(2, 2), error="int64"),
    case("mm", "a.mm(b)", "a:mm(b)", a=floats(3, 4), b=floats(4, 2)),
    case("mm of a vector", "a.mm(b)", "a:mm(b)", a=floats(4), b=floats(4, 2), error="[4] and [4, 2]"),
    case("bmm", "torch.bmm(a, b)", "dl.bmm(a, b)", a=floats(3, 7, 4), b=floats(3, 4, 9)),
    case("bmm does not broadcast", "a.bmm(b)", "a:bmm(b)", a=floats(1, 2, 4), b=floats(3, 4, 2), error="batches"),
    case("mv", "a.mv(b)", "a:mv(b)", a=floats(9, 20), b=floats(20)),
    case("dot", "a.dot(b)", "a:dot(b)", a=floats(41), b=floats(41)),
    case("outer", "torch.outer(a, b)", "dl.outer(a, b)", a=floats(3), b=floats(4)),
    case("linear", "F.linear(x, w, b)", "dl.linear(x, w, b)", x=floats(7, 19), w=floats(21, 19), b=floats(21)),
    case("linear without bias", "F.linear(x, w)", "dl.linear(x, w)", x=floats(2, 3, 5), w=floats(4, 5)),
    case("linear of a vector", "F.linear(x, w, b)", "dl.linear(x, w, b)", x=floats(35), w=floats(9, 35), b=floats(9)),
    case("linear of no rows", "F.linear(x, w, b)", "dl.linear(x, w, b)", x=floats(0, 3), w=floats(2, 3), b=floats(2)),
    case(
        "linear of no features", "F.linear(x, w, b)", "dl.linear(x, w, b)", x=floats(3, 0), w=floats(2, 0), b=floats(2)
    ),
    case("linear mismatch", "F.linear(x, w)", "dl.linear(x, w)", x=floats(2, 3), w=floats(4, 5), error="[..., 5]"),
    case(
        "linear, relu, linear",
        "F.linear(F.linear(x, w).relu(), v)",
        "dl.linear(dl.linear(x, w):relu(), v)",
        x=floats(7, 5),
        w=floats(19, 5),
        v=floats(2, 19),
    ),
    case(
        "relu after linear keeps NaN",
        "F.linear(x, w).relu()",
        "dl.linear(x, w):relu()",
        x=given([[1, NAN], [-1, 2]], grad=False),
        w=floats(9, 2, grad=False),
    ),
    conv("conv1d", (2, 3, 9), (5, 3, 3), 5),
    conv("conv1d", (2, 4, 11), (6, 2, 3), 6, stride=2, padding=3, dilation=2, groups=2),
    conv("conv1d", (3, 7), (2, 3, 4), padding="same"),
    conv("conv2d", (2, 2, 7, 6), (19, 2, 5, 5), 19),
    conv("conv2d", (2, 19, 3, 3), (2, 19, 1, 1), 2),
    conv("conv2d", (3, 9, 5, 4), (17, 9, 3, 3), padding=1),
    conv("conv2d", (3, 17, 2, 2), (1, 17, 3, 3), 1, padding=1),
    conv("conv2d", (2, 5, 8, 7), (7, 5, 3, 2), 7, stride=(2, 3), padding=(1, 2)),
    conv("conv2d", (1, 3, 9, 8), (4, 3, 3, 3), stride=2, padding=2, dilation=(2, 3)),
    conv("conv2d", (2, 6, 5, 5), (7, 6, 1, 1), stride=2),
    conv("conv2d", (1, 2, 2, 2), (3, 2, 2, 2), 3, padding=3),
    conv("conv2d", (2, 6, 4, 5), (9, 2, 3, 3), 9, padding=1, groups=3),
    conv("conv2d", (2, 11, 5, 5), (11, 1, 3, 3), 11, padding=1, stride=2, groups=11),
    conv("conv2d", (2, 3, 4, 4), (6, 1, 2, 2), groups=3),
    conv("conv2d", (2, 5, 6), (3, 2, 4, 3), 3, padding="same", dilation=(1, 2)),
    conv("conv2d", (1, 2, 4, 4), (3, 2, 3, 3), padding="valid"),
    conv("conv2d", (0, 2, 4, 4), (3, 2, 3, 3), 3),
    conv("conv2d", (1, 2, 4, 4), (3, 5, 3, 3), error="expected 5 input channels"),
    conv("conv2d", (1, 2, 2, 4), (3, 2, 3, 3), error="too small"),
    conv("conv2d", (1, 2, 4, 4), (3, 2, 1, 1), 4, error="bias of shape [3]"),
    conv("conv2d", (4, 4), (3, 2, 3, 3), error="[n, c, h, w]"),
    conv("conv2d", (1, 2, 4, 4), (3, 2, 3), error="[out, in / groups, kh, kw]"),
    conv("conv2d", (1, 2, 4, 4), (3, 1, 3, 3), groups=2, error="divide"),
    conv("conv2d", (1, 2, 4, 4), (3, 2, 3, 3), stride=0, error="stride"),
    conv("conv2d", (1, 2, 4, 4), (3, 2, 1, 1), padding=-1, error="padding"),
    conv("conv2d", (1, 2, 4, 4), (3, 2, 3, 3), padding="full", error="full"),
    conv("conv2d", (1, 2, 4, 4), (3, 2, 3, 3), padding="same", stride=2, error="stride 1"),
    conv("conv_transpose2d", (2, 9, 2, 3), (9, 17, 2, 2), 17, stride=2),
    conv("conv_transpose2d", (2, 8, 4, 4), (8, 1, 3, 3), 1, padding=1),
    conv("conv_transpose2d", (2, 3, 3, 4), (3, 5, 3, 3), 5, stride=(2, 3), padding=1, output_padding=(1, 2)),
    conv("conv_transpose2d", (1, 4, 3, 3), (4, 3, 3, 2), 6, stride=2, dilation=(2, 3), groups=2, output_padding=1),
    conv("conv_transpose2d", (2, 3, 3), (2, 3, 2, 2), dilation=3, output_padding=2),
    conv("conv_transpose2d", (1, 9, 3, 3), (9, 1, 1, 2), 9, stride=3, groups=9),
    conv("conv_transpose2d", (1, 2, 3, 3), (2, 3, 2, 2), stride=2, output_padding=2, error="output_padding"),
    conv("conv_transpose2d", (1, 2, 1, 1), (2, 3, 2, 2), padding=2, error="too small"),
    case(
        "conv2d with positional options",
        "F.conv2d(x, w, None, (2, 1), (1, 0), (1, 2), 2)",
        "dl.conv2d(x, w, nil, { 2, 1 }, { 1, 0 }, { 1, 2 }, 2)",
        x=floats(1, 4, 5, 5),
        w=floats(2, 2, 2, 2),
    ),
    case(
        "conv2d, relu, conv2d, sum",
        "F.conv2d(F.conv2d(x, w, padding=1).relu(), v).sum()",
        "dl.conv2d(dl.conv2d(x, w, nil, { padding = 1 }):relu(), v):sum()",
        x=floats(2, 2, 4, 4),
        w=floats(11, 2, 3, 3),
        v=floats(2, 11, 2, 2),
    ),
    *[frozen(op, x, w, learns) for op, x, w in LAYERS for learns in "xwb"],
    *[in_type(op, x, w, dtype) for op, x, w in LAYERS for dtype in ("float16", "bfloat16")],
]
