"""Ranges, joining, indexing and sorting."""

from casebook import INF, NAN, Case, Input, bools, case, floats, given, ints, translated


def method(call: str, name: str = "", error: str | None = None, **inputs: Input) -> Case:
    return translated(f"x.{call}", name, error, **inputs)


def in_place(call: str, **inputs: Input) -> list[Case]:
    """On a view of a tracked tensor, and straight into a tensor without gradients."""
    torch = f"y = x * 2; y.narrow(0, 1, 3).{call}; y"
    lua = f"local y = x * 2; y:narrow(0, 1, 3):{call}; return y"
    untracked = f"y = x.detach(); torch.no_grad()(lambda: y.narrow(0, 1, 3).{call})(); y"
    untracked_lua = f"local y = x:detach(); dl.no_grad(function() y:narrow(0, 1, 3):{call} end); return y"
    return [
        case(f"{call} {kind}", *sides, tolerance=None, skip=(), error=None, x=floats(5, 4), **inputs)
        for kind, sides in [("tracked", (torch, lua)), ("untracked", (untracked, untracked_lua))]
    ]


def index(values: object, dtype: str = "int64") -> Input:
    return given(values, dtype)


def pad(amounts: list[int], mode: str, x: Input, error: str | None = None) -> Case:
    listed = ", ".join(map(str, amounts))
    torch, lua = f"F.pad(x, [{listed}], '{mode}')", f"dl.pad(x, {{{listed}}}, '{mode}')"
    return case(f"pad {mode} {amounts} of {x.dtype} {list(x.shape)}", torch, lua, error=error, x=x)


BLOCK, IMAGES, MATRIX = floats(3, 4, 5), floats(2, 3, 4, 5), floats(3, 4)
ODD = given([[2, NAN, -INF, 0.0, -0.0, 2, INF, NAN, -1], [1, 1, 1, 0, 0, 5, -3, 1, 0]])
TYPES = ["float16", "bfloat16", "int8", "uint8", "int16", "int32", "int64", "bool"]

RANGES = [
    case("arange end", "torch.arange(7)", "dl.arange(7)"),
    case("arange down", "torch.arange(9, -4, -3)", "dl.arange(9, -4, -3)"),
    case("arange fractions", "torch.arange(-1, 1.3, 0.25)", "dl.arange(-1, 1.3, 0.25)"),
    case("arange tenths", "torch.arange(0, 1, 0.1, dtype=real)", "dl.arange(0, 1, 0.1, {dtype = real})"),
    case("arange keyword step", "torch.arange(2, 9, step=2)", "dl.arange(2, 9, {step = 2})"),
    case("arange empty", "torch.arange(3, 3)", "dl.arange(3, 3)"),
    case("arange large values", "torch.arange(2**50, 2**50 + 3)", "dl.arange(2^50, 2^50 + 3)"),
    case("arange wrong way", "torch.arange(3, 1)", "dl.arange(3, 1)", error="from 3 to 1"),
    case("arange no step", "torch.arange(0, 1, 0)", "dl.arange(0, 1, 0)", error="a step of 0"),
    case("arange endless", "torch.arange(0, inf)", "dl.arange(0, inf)", error="not finite"),
    *(
        case(f"linspace {n}", f"torch.linspace(-1, 2.2, {n}, dtype=real)", f"dl.linspace(-1, 2.2, {n}, {{dtype=real}})")
        for n in (0, 1, 2, 7)
    ),
    case("linspace whole", "torch.linspace(0, 10, 4, dtype=torch.int32)", "dl.linspace(0, 10, 4, {dtype = 'int32'})"),
    *(case(f"eye {sizes}", f"torch.eye({sizes})", f"dl.eye({sizes})") for sizes in ("3", "2, 5", "5, 2", "0", "4, 1")),
]

JOINING = [
    *(
        case(f"cat {d}", f"torch.cat([x, y, x], {d})", f"dl.cat({{x, y, x}}, {d})", x=BLOCK, y=BLOCK)
        for d in (0, 1, -1)
    ),
    case("cat channels", "torch.cat([x, y], dim=1)", "dl.cat({x, y}, {dim = 1})", x=floats(2, 1, 4, 5), y=IMAGES),
    case("cat one", "torch.cat([x])", "dl.cat({x})", x=MATRIX),
    case("cat empty", "torch.cat([e, x, z], 1)", "dl.cat({e, x, z}, 1)", e=floats(0), x=MATRIX, z=floats(3, 0)),
    case("cat all empty", "torch.cat([e, e])", "dl.cat({e, e})", e=floats(0)),
    case("cat promotes", "torch.cat([i, x, h])", "dl.cat({i, x, h})", i=ints(2), x=floats(3), h=ints(2, dtype="uint8")),
    case(
        "cat promotes bytes", "torch.cat([a, b])", "dl.cat({a, b})", a=ints(2, dtype="int8"), b=ints(2, dtype="uint8")
    ),
    case("cat many", "torch.cat(list(x.unbind(0))[::-1])", "dl.cat(x:flip(0):unbind(0))", x=floats(40, 2)),
    case("cat mismatch", "torch.cat([x, y])", "dl.cat({x, y})", error="[3, 4, 5]", x=MATRIX, y=BLOCK),
    case("cat scalars", "torch.cat([x, x])", "dl.cat({x, x})", error="scalar", x=floats()),
    case("cat nothing", "torch.cat([])", "dl.cat({})", error="at least one"),
    *(
        case(f"stack {d}", f"torch.stack([x, y], {d})", f"dl.stack({{x, y}}, {d})", x=MATRIX, y=MATRIX)
        for d in (0, 1, -1)
    ),
    case("stack scalars", "torch.stack([x, y, x])", "dl.stack({x, y, x})", x=floats(), y=floats()),
    case("stack empty", "torch.stack([x, x], 1)", "dl.stack({x, x}, 1)", x=floats(0)),
    case("stack mismatch", "torch.stack([x, y])", "dl.stack({x, y})", error="[4]", x=floats(3), y=floats(4)),
    *(
        method(call, x=BLOCK)
        for call in ("split(2, 2)", "split([1, 0, 3], 1)", "split(9)", "chunk(3, -1)", "unbind(1)")
    ),
    method("chunk(3, 1)", "gives fewer", x=MATRIX),
    method("chunk(3)", "of nothing", x=floats(0, 2)),
    method("split(2)", "of nothing", x=floats(0, 2)),
    method("split([1, 1])", error="sum", x=MATRIX),
    method("split(0)", error="split", x=MATRIX),
    method("chunk(0)", error="chunks", x=MATRIX),
    *(pad(amounts, "constant", BLOCK) for amounts in ([1, 2], [0, 1, 2, 0, 1, 1], [-1, 2, 1, -2], [-2, -3], [0, 0])),
    case("pad value", "F.pad(x, [1, 1], value=-inf)", "dl.pad(x, {1, 1}, {value = -inf})", x=MATRIX),
    pad([2, 1], "constant", floats(2, 0)),
    pad([1, 1], "constant", ints(3)),
    *(
        pad(amounts, mode, x)
        for mode in ("reflect", "replicate", "circular")
        for amounts, x in [([4, 1], BLOCK), ([1, 2, 3, 0], IMAGES), ([-1, 2, 1, -1], IMAGES), ([0, 0], BLOCK)]
    ),
    pad([7, 0], "replicate", BLOCK),
    pad([5, 5], "circular", BLOCK),
    pad([5, 0], "reflect", BLOCK, error="by 5 and 0"),
    pad([6, 0], "circular", BLOCK, error="by 6 and 0"),
    pad([-3, -3], "constant", BLOCK, error="cannot crop 6"),
    pad([1], "constant", BLOCK, error="pairs"),
    pad([1, 1], "mirror", BLOCK, error="mirror"),
]

REARRANGING = [
    *(
        method(call, x=BLOCK)
        for call in (
            *("flip(1)", "flip([0, -1])", "flip([])", "roll(2, 2)", "roll([-1, 9], [0, 1])", "roll(7)", "roll(0, 0)"),
            *("repeat_interleave(2, 1)", "repeat_interleave(2)", "repeat_interleave(0, 0)", "tile([2])"),
            *("tril()", "triu()", "tril(-1)", "triu(2)", "tril(9)", "triu(-9)"),
        )
    ),
    *(method(call, "scalar", x=floats()) for call in ("flip(0)", "roll(1)", "tile([2, 2])", "repeat_interleave(3)")),
    *(method(call, "empty", x=floats(0, 3)) for call in ("flip(0)", "roll(1, 0)", "tile([2, 2])", "tril()")),
    case("repeat", "x.repeat(2, 1, 3)", "x['repeat'](x, {2, 1, 3})", x=MATRIX),
    case("repeat never", "x.repeat(0, 2)", "x['repeat'](x, {0, 2})", x=MATRIX),
    case("repeat too few", "x.repeat(2)", "x['repeat'](x, {2})", error="[3, 4]", x=MATRIX),
    method("tile([-1])", error="-1 times", x=MATRIX),
    method("repeat_interleave(n, 1)", x=MATRIX, n=index([0, 3, 1, 0])),
    method("repeat_interleave(n, 0)", x=MATRIX, n=index([2])),
    method("repeat_interleave(n, 0)", "negative", error="-1 times", x=MATRIX, n=index([2, -1, 1])),
    method("flip([0, 0])", error="flip", x=MATRIX),
    method("triu(1)", "bool", x=bools(3, 3)),
    method("tril()", "hides NaN", x=given([[1, NAN], [INF, 2]])),
    method("tril()", "vector", error="2 dimensions", x=floats(3)),
]

INDEXING = [
    *(method(f"index_select({d}, i)", x=IMAGES, i=index([1, 0, 1])) for d in (0, 1, 2, -1)),
    *(method("index_select(0, i)", t, x=ints(4, 3, high=2, dtype=t), i=index([3, 3, 0], "int32")) for t in TYPES[2:]),
    *(method("index_select(1, i)", t, x=floats(2, 3, dtype=t), i=index([2, 0])) for t in TYPES[:2]),
    method("index_select(0, i)", "large", x=floats(9, 3, 257), i=ints(45, high=9)),
    method("index_select(1, i)", "scalar index", x=MATRIX, i=index(2)),
    method("index_select(0, i)", "scalar", x=floats(), i=index([0])),
    method("index_select(0, i)", "none", x=MATRIX, i=ints(0)),
    method("index_select(0, i)", "past the end", error="index 3 is out of range", x=MATRIX, i=index([0, 3])),
    method("index_select(0, i)", "negative", error="index -1 is out of range", x=MATRIX, i=index([-1])),
    method("index_select(0, i)", "of nothing", error="out of range", x=floats(0, 2), i=index([0])),
    method("index_select(0, i)", "by floats", error="int64", x=MATRIX, i=floats(2)),
    method("index_select(0, i)", "by a matrix", error="one dimension", x=MATRIX, i=ints(2, 2, high=2)),
    case(
        "index_select windows",
        "x.unfold(0, 10, 1).index_select(0, i)",
        "x:unfold(0, 10, 1):index_select(0, i)",
        x=floats(30),
        i=ints(6, high=21),
    ),
    *(method(f"gather({d}, i)", x=BLOCK, i=ints(3, 2, 4, high=3)) for d in (0, 1, -1)),
    method("gather(1, i)", "longer", x=MATRIX, i=ints(2, 9, high=4, dtype="int32")),
    method("gather(1, i)", "large", x=floats(70, 5), i=ints(70, 260, high=5)),
    method("gather(0, i)", "scalar", x=floats(), i=index(0)),
    method("gather(0, i)", "none", x=MATRIX, i=ints(0, 4)),
    method("gather(1, i)", "past the end", error="index 4 is out of range", x=MATRIX, i=index([[4]])),
    method("gather(1, i)", "too tall", error="[4, 1]", x=MATRIX, i=ints(4, 1, high=2)),
    method("take(i)", x=BLOCK, i=ints(2, 7, low=-60, high=60)),
    method("take(i)", "scalar", x=floats(), i=index(-1)),
    method("take(i)", "past the start", error="index -13 is out of range", x=MATRIX, i=index([-13])),
    *(method(f"scatter_add({d}, i, s)", x=BLOCK, i=ints(3, 2, 4, high=3), s=floats(3, 2, 4)) for d in (0, 1, -1)),
    method("scatter_add(0, i, s)", "larger source", x=MATRIX, i=ints(2, 3, high=3), s=floats(5, 5, grad=False)),
    *(
        method("scatter_add(0, i, s)", t, x=ints(3, high=2, dtype=t), i=ints(9, high=3), s=ints(9, high=2, dtype=t))
        for t in TYPES
    ),
    method("scatter_add(0, i, s)", "other type", error="int64", x=floats(3), i=index([0]), s=ints(1)),
    method("scatter(1, i, s)", x=MATRIX, i=index([[3, 0], [1, 2]]), s=floats(2, 2)),
    method("scatter(1, i, 2.5)", x=MATRIX, i=ints(3, 2, high=4)),
    method("scatter(0, i, s)", "last wins", x=ints(3), i=index([1, 1, 0, 1]), s=ints(4, high=99)),
    method("scatter(0, i, s)", "scalar", x=floats(), i=index(0), s=floats()),
    method("scatter(0, i, s)", "short source", error="source", x=floats(3), i=index([0, 1]), s=floats(1)),
    method("scatter(0, i, 1)", "into nothing", error="out of range", x=floats(0), i=index([0])),
    *(method(f"index_add({d}, i, s)", x=floats(3, 3, 3), i=index([2, 0, 2]), s=floats(3, 3, 3)) for d in (0, 1, 2)),
    method("index_add(0, i, s)", "long rows", x=floats(3, 37), i=ints(8, high=3), s=floats(8, 37)),
    case(
        "index_add alpha",
        "x.index_add(1, i, s, alpha=-0.5)",
        "x:index_add(1, i, s, {alpha = -0.5})",
        x=MATRIX,
        i=index([3]),
        s=floats(3, 1),
    ),
    method("index_add(0, i, s)", "mismatch", error="[2, 4]", x=MATRIX, i=index([0, 1]), s=MATRIX),
    method("index_copy(1, i, s)", x=MATRIX, i=index([3, 1]), s=floats(3, 2)),
    method("index_fill(1, i, -inf)", x=MATRIX, i=index([-1, 0])),
    method("index_fill(0, i, v)", x=MATRIX, i=index([2, 0]), v=floats()),
    method("index_fill(0, i, 300)", error="300", x=ints(3, dtype="uint8"), i=index([0])),
    *in_place("scatter_(0, i, s)", i=index([[2, 0, 1, 1]]), s=floats(1, 4)),
    *in_place("scatter_add_(1, i, s)", i=ints(3, 6, high=4), s=floats(3, 6)),
    *in_place("index_add_(0, i, s)", i=index([1, 1]), s=floats(2, 4)),
    *in_place("index_copy_(1, i, s)", i=index([3, 0]), s=floats(3, 2)),
    *in_place("index_fill_(1, i, 7)", i=index([2])),
]

MASKS = [
    method("masked_fill(m, -inf)", x=BLOCK, m=bools(4, 1)),
    method("masked_fill(m, v)", x=floats(4), m=bools(3, 4), v=floats()),
    method("masked_fill(m, 2.7)", "integers", x=ints(6, dtype="int16"), m=bools(6)),
    method("masked_fill(m, 0)", "by floats", error="bool", x=MATRIX, m=MATRIX),
    *in_place("masked_fill_(m, 3)", m=bools(4)),
    *in_place("masked_scatter_(m, s)", m=bools(3, 4), s=floats(4, 4)),
    method("masked_scatter(m, s)", x=MATRIX, m=bools(4), s=floats(12)),
    method("masked_scatter(m, s)", "short", error="selects 2", x=floats(2), m=given([1, 1], "bool"), s=floats(1)),
    method("masked_select(m)", x=BLOCK, m=bools(3, 4, 5)),
    method("masked_select(m)", "broadcast", x=floats(3, 1), m=bools(2, 1, 4)),
    method("masked_select(m)", "nothing", x=floats(2), m=given([0, 0], "bool")),
    method("masked_select(m)", "scalar", x=floats(), m=given(1, "bool")),
    method("masked_select(m)", "empty", x=floats(0, 2), m=bools(2)),
    *(
        method("nonzero()", name, x=x)
        for name, x in [
            ("", bools(2, 3, 4)),
            ("odd", ODD),
            ("zero", given(0)),
            ("one", given(1)),
            ("empty", ints(0, 2)),
        ]
    ),
    case("nonzero tuple", "x.nonzero(as_tuple=True)", "x:nonzero({as_tuple = true})", x=bools(3, 4)),
]

ORDER = [
    *(method(call, x=BLOCK) for call in ("sort()", "sort(0)", "sort(1, True)", "argsort(1)", "topk(2)", "topk(0)")),
    *(method(call, x=BLOCK) for call in ("topk(3, 1, False)", "median()", "median(1)", "median(-1, True)")),
    *(method(f"cumsum({d})", x=BLOCK) for d in (0, 1, -1)),
    *(method(call, "scalar", x=floats()) for call in ("sort()", "topk(1)", "median()", "median(0)", "cumsum(0)")),
    *(method(call, "empty", x=floats(2, 0)) for call in ("sort()", "sort(0)", "cumsum(1)")),
    *(method(call, "odd", x=ODD) for call in ("median(1)", "cumsum(1)")),
    *(method(call, "ties", x=ints(3, 7, high=3, dtype="real")) for call in ("median()", "median(1)")),
    method("median()", "NaN", x=given([1, NAN, 3, 4], grad=False)),
    method("median()", "integers", x=ints(8)),
    method("median(1)", "empty", error="empty", x=floats(2, 0)),
    method("topk(5)", error="not 5", x=MATRIX),
    *(
        case(
            f"stable sort {name} {way}",
            f"x.sort(stable=True, descending={way})",
            f"x:sort({{stable = true, descending = {str(way).lower()}}})",
            x=x,
        )
        for way in (False, True)
        for name, x in [
            ("odd", ODD),
            ("ties", ints(2, 301, low=-5, high=5, dtype="real")),
            ("bool", bools(9)),
            ("int64", given([2**53, -(2**53), 0, -1], "int64")),
            ("half", floats(9, dtype="float16")),
        ]
    ),
    *(method("cumsum(0)", t, x=ints(9, high=2 if t == "bool" else 100, dtype=t)) for t in TYPES),
    case("cumsum dtype", "x.cumsum(0, dtype=torch.int32)", "x:cumsum(0, {dtype = 'int32'})", x=bools(5)),
    method("cumsum(0)", "long", x=floats(3001, low=0)),
]

CASES = [*RANGES, *JOINING, *REARRANGING, *INDEXING, *MASKS, *ORDER]
