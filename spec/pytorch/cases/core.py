"""Element-wise maths, type promotion, reductions, views and writing in place."""

from casebook import INF, NAN, Case, Input, bools, case, floats, given, ints, translated


def each(expressions: list[str], note: str = "", /, **inputs: Input) -> list[Case]:
    return [translated(expression, note, **inputs) for expression in expressions]


def methods(names: str, arguments: str = "") -> list[str]:
    return [f"x.{name}({arguments})" for name in names.split()]


def small(dtype: str, *shape: int) -> Input:
    """Positive values that every type holds."""
    return ints(*shape, low=1, high=2 if dtype == "bool" else 6, dtype=dtype)


TYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
BLOCK, MATRIX = floats(2, 3, 4), floats(3, 4)
LONG = 3, 67  # whole vectors and a tail, on every path
EDGES = [0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -1.5, INF, -INF, NAN]
BYTES = given([0, 2, 44, 255], "uint8")
SIGNED = given([-7, -3, -1, 0, 1, 2, 8], "int32")

ANYWHERE = [
    *methods("neg abs sign square exp expm1 sin cos atan sinh cosh tanh erf floor ceil round trunc sigmoid relu"),
    *methods("isnan isinf isfinite logical_not"),
    *("-x", "F.silu(x)", "F.gelu(x)", "F.gelu(x, approximate='tanh')", "F.leaky_relu(x)", "F.leaky_relu(x, 0.3)"),
    *("F.elu(x)", "F.elu(x, alpha=0.4)", "F.softplus(x)", "F.softplus(x, beta=2, threshold=3)"),
]
POSITIVE = methods("sqrt rsqrt reciprocal log log1p log2 log10")
BOUNDED = methods("asin acos tan")
UNARY = [*ANYWHERE, *POSITIVE, *BOUNDED]

ELEMENTWISE = [
    *each(ANYWHERE, x=floats(*LONG, low=-6, high=6)),
    *each(POSITIVE, x=floats(*LONG, low=0.05, high=9)),
    *each(BOUNDED, x=floats(*LONG, low=-0.95, high=0.95)),
    *each(UNARY, "at edges", x=given(EDGES, grad=False)),
    *each(UNARY, "gradient at 0 and 1", x=given([0, 1, -1])),
    *each(
        [*methods("exp expm1 tanh sigmoid erf"), "F.silu(x)", "F.gelu(x)", "F.softplus(x)", "F.elu(x)"],
        "far out",
        x=given([-200, -87, -30, -9, 9, 30, 80]),
    ),
    *each(
        ["x.expm1() / x", "x.log1p() / x", "x.tanh() / x", "x.sinh() / x", "x.erf() / x"],
        "tiny",
        x=given([1e-20, -1e-8, 1e-4, -1e-3], grad=False),
    ),
    *each(methods("log sqrt"), "extreme", x=given([1e-42, 1e-30, 1e30, 3e38], grad=False)),
    *each(methods("neg abs sign square exp sin floor round sigmoid relu reciprocal isnan isfinite"), "int32", x=SIGNED),
    *(translated("x.exp(), x.abs(), x.tanh()", t, x=floats(9, dtype=t)) for t in ("float16", "bfloat16")),
    *each(["x.exp()", "x + x", "x * 2", "x.clamp(0, 1)"], "scalar", x=floats()),
    *each(["x.exp()", "x + x", "x * 2", "x.clamp(0, 1)"], "empty", x=floats(2, 0, 3)),
    *each(["x.nan_to_num()", "x.nan_to_num(nan=1, posinf=2, neginf=-3)"], x=given(EDGES)),
    translated("(x * y + 1).tanh()", "threaded", x=floats(7, 3, 1601), y=floats(3, 1)),
]

ARITHMETIC = ["x + y", "x - y", "x * y", "x / y", "x % y", *methods("fmod atan2 minimum maximum", "y")]
TESTS = methods("eq ne lt le gt ge logical_and logical_or logical_xor", "y")
POWERS = [f"x ** {p}" for p in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7)]

BINARY = [
    *each(ARITHMETIC, x=floats(*LONG), y=floats(*LONG, low=0.3)),
    *each(ARITHMETIC, "broadcast", x=floats(2, 1, 4), y=floats(3, 1, low=-2, high=-0.3)),
    *each(
        [*ARITHMETIC, *TESTS, "x ** y", "x.floor_divide(y)"],
        "at edges",
        x=given([[value] for value in (0.0, 1, -1, 2.5, -3, INF, -INF, NAN)], grad=False),
        y=given([0.0, 1, -1, 2.5, -3, INF, -INF, NAN], grad=False),
    ),
    *each([*ARITHMETIC, "x.floor_divide(y)"], "integers", x=SIGNED, y=given([[-3], [2]], "int64")),
    *each(TESTS, x=ints(*LONG, high=3, dtype="real"), y=ints(67, high=3, dtype="real")),
    *each(methods("minimum maximum", "y"), "ties", x=given([1, 2, 3, NAN, 1]), y=given([1, 3, 2, 1, NAN])),
    *each(["x + y", "x * y"], "by channel", x=floats(2, 19, 3, 3), y=floats(19, 1, 1)),
    *each(["x + y", "y / x"], "with a scalar", x=MATRIX, y=floats()),
    translated("x + y", "with nothing", x=floats(0, 3), y=floats(1, 3)),
    translated("x + y", "mismatch", "[3, 4]", x=MATRIX, y=floats(3)),
    *each(["x + 2", "2.5 - x", "x * -3", "x / 4", "1 / x", "x % 0.7", "2 ** x", "x.gt(0.5)", "x.fmod(-0.7)"], x=MATRIX),
    *each(["x.add(y, alpha=2)", "x.sub(y, alpha=0.5)", "torch.mul(x, y)", "torch.div(x, y)"], x=MATRIX, y=floats(4)),
    *each(
        [f"x.div(y, rounding_mode='{mode}')" for mode in ("floor", "trunc")], x=SIGNED, y=given([[-3], [2]], "int32")
    ),
    *each(POWERS, x=floats(*LONG, low=0.2)),
    *each(POWERS, "at edges", x=given([0, 1, -2, 4])),
    translated("x ** y", x=floats(3, 4, low=0.2), y=floats(4)),
    translated("x ** y", "at zero", x=given([0, 0, 0, 2, -2]), y=given([0, 1, 2.5, 0, 2])),
    translated("0 ** x", x=given([0, 1, 2.5])),
    translated("x ** 3, 2 ** x.abs(), x ** x.abs()", "integers", x=SIGNED),
    translated("x ** -1", "integers", "negative", x=SIGNED),
    *(translated(e, "by zero", "zero", x=SIGNED, y=given([0], "int32")) for e in ("x % y", "x.floor_divide(y)")),
    translated("x + x, x * x, -x, x - 100, x.abs()", "wraps", x=given([-128, 127, 100], "int8")),
    translated("x - y, x + 200", "wraps", x=given([1, 255], "uint8"), y=given([2, 3], "uint8")),
    translated("x * 4 + 1 - x * 4, (x * 4 + 1).gt(x * 4)", "all 64 bits", x=given([2**53, -(2**53)], "int64")),
    translated("x.lt(2.5), x.eq(255)", x=BYTES),
    translated("x.eq(0.1), x.le(0.1), x.gt(0.1)", "rounds the number", x=given([0.1], "float32")),
    translated("x + y, x * y, x / y, x.maximum(y)", "bool", x=bools(8), y=bools(8)),
    translated("x - x", "bool", "bool", x=bools(2)),
    translated("torch.where(m, x, y)", m=bools(3, 1), x=floats(4), y=floats(2, 3, 4)),
    translated("torch.where(m, x, y)", "long", m=bools(*LONG), x=floats(*LONG), y=floats(*LONG)),
    translated("torch.where(m, x, 0), torch.where(m, 1.5, x)", m=bools(11), x=given(EDGES)),
    translated("x.where(m, y)", m=bools(4), x=floats(4), y=floats(4)),
    translated("torch.where(x, x, x)", "", "bool", x=MATRIX),
    *each(["x.clamp(-1, 1)", "x.clamp(min=0)", "x.clamp(max=0.5)", "x.clamp(1, -1)"], x=given(EDGES)),
    translated("x.clamp(-1, 1)", "long", x=floats(*LONG)),
    translated("x.clamp(a, b)", x=MATRIX, a=floats(4, high=0), b=floats(3, 1, low=0)),
    translated("x.clamp(a, b)", "ties", x=given([1, 2, 0, 3, 1]), a=given([1, 1, 2, 2, 0]), b=given([2, 2, 1, 1, 3])),
    translated("x.clamp(-2, 2), x.clamp(-0.5, 1.5)", "integers", x=SIGNED),
    translated("x.lerp(y, w), x.lerp(y, 0.25)", x=MATRIX, y=floats(4), w=floats(3, 1)),
]

PROMOTION = [
    *(
        translated(", ".join(f"x + y.to(torch.{other})" for other in TYPES), f"{t} and {kind}", x=small(t, 2), y=y)
        for t in TYPES
        for kind, y in [("tensors", small("int64", 2)), ("scalars", small("int64"))]
    ),
    *(translated("x + 2, x * 0.5, x / 2, x.sqrt(), x.sum(), x.amax()", t, x=small(t, 3)) for t in TYPES),
    *(
        translated(", ".join(f"x.to(torch.{other})" for other in TYPES), t, x=given([0, 1, 2.7, 100.2], t, grad=False))
        for t in TYPES
    ),
    translated("x.to(torch.int32), x.to(torch.int8), x.to(torch.bool)", x=given([-2.7, -0.5, 0, 0.9])),
    translated(
        "x.to(torch.float16), x.to(torch.bfloat16)",
        "rounding",
        x=given([2049, 2051, 257, 259, 65519, 65520, 6e-8, INF, NAN], "float32", grad=False),
    ),
    translated("x.to(torch.uint8), x.to(torch.int16), x.to(torch.uint16)", x=given([-1, 256, 70000], "int64")),
    translated("x.to(torch.float64) * y", x=floats(5, dtype="float32"), y=floats(5, dtype="float64")),
    translated("x * y", "mixed", x=floats(5, dtype="float16"), y=floats(2, 5, dtype="float32")),
]

OVER_MANY = "sum mean amin amax logsumexp var std norm"
DIMS = ["dim=0", "dim=-1, keepdim=True", "dim=[0, 2]"]
TIES = given([[1, 3, 3, 1], [2, 2, 2, 2], [0, -1, 5, -1]])
SPECIAL = given([[1, NAN, 3, NAN], [INF, 1, -INF, 0], [-INF, -INF, -INF, -INF], [INF, INF, 1, 2]], grad=False)
EXTREMES = methods("min max argmin argmax")

REDUCTIONS = [
    *(item for dims in DIMS for item in each(methods(OVER_MANY, dims), x=BLOCK)),
    *each([*methods("sum prod mean var std norm"), *EXTREMES, *methods("prod min max argmin argmax", "1")], x=BLOCK),
    *each(methods("min max argmax prod", "dim=0, keepdim=True"), x=BLOCK),
    *each(methods("sum mean amax var", "dim=[0, 2, 3]"), "by channel", x=floats(3, 19, 5, 7)),
    *each(
        [*methods("sum amin logsumexp max argmin", "0"), *methods("sum amin max argmin", "1")], "long", x=floats(*LONG)
    ),
    *each(["x.mean()", "x.max()", "x.sum(0)", "x.sum(1)"], "threaded", x=floats(130, 259, low=0)),
    translated("x.var(), x.std()", "far from zero", x=floats(500, low=1000, high=1001)),
    *each(["x.var(dim=0, correction=0)", "x.std(dim=1, correction=2)", "x.var(1, unbiased=False)"], x=MATRIX),
    *each(["x.var(1)", "x.std(1)"], "of one", x=floats(2, 1, grad=False)),
    *each(
        ["x.std(1)", "x.norm(dim=1)", "x.norm(1, 1)", "x.norm(3, 1)", "x.norm(inf, 1)"],
        "at zero",
        x=given([[0, 0, 0], [0, 2, -2]]),
    ),
    *each([f"x.norm({p}, 1)" for p in ("0", "1", "2", "3", "0.5", "inf", "-inf")], x=MATRIX),
    translated("x.prod(1)", "with zeros", x=given([[2, 0, 3], [0, 0, 4], [1, 2, 3]])),
    *each([*methods("amin amax min max argmin argmax", "1"), *EXTREMES], "ties", x=TIES),
    *each(methods("sum mean amin amax min max argmin argmax logsumexp", "1"), "special", x=SPECIAL),
    translated("x.logsumexp(1)", "huge", x=given([[1000, 1000], [-1000, -1001], [-INF, 0]])),
    *each([*methods("sum mean prod max argmax norm"), *methods("sum max logsumexp", "0")], "scalar", x=floats()),
    *each(
        [*methods("sum mean prod any all norm"), *methods("sum mean logsumexp", "0"), "x.amax(1)"],
        "empty",
        x=floats(0, 3),
    ),
    *(translated(e, "empty", "empty", x=floats(0, 3)) for e in ("x.max()", "x.amin(0)", "x.argmax(0)")),
    *each([*methods("any all"), *methods("any all sum", "1")], "bool", x=bools(6, 2)),
    *each(["x.any(0)", "x.all(dim=1, keepdim=True)"], "floats", x=given([[0, NAN, 0], [0, 2, 0.5]])),
    *each(
        [*methods("sum prod max argmin", "1"), "x.sum(dtype=torch.float32)"],
        "int8",
        x=ints(3, 5, low=-100, high=100, dtype="int8"),
    ),
    *(translated("x.sum(), x.mean(1), x.max()", t, x=floats(2, 1500, low=0, dtype=t, grad=False)) for t in TYPES[6:8]),
    translated("x.mean()", "integers", "int64", x=ints(3)),
    translated("x.sum(2)", "", "dimension", x=MATRIX),
    translated("x.sum([0, 0])", "", "sum", x=MATRIX),
    translated("torch.max(x, y), torch.min(x, y)", x=MATRIX, y=floats(4)),
]

VIEWS = [
    *each(
        [
            *("x.narrow(1, 1, 2)", "x.narrow(-1, -3, 2)", "x.narrow(0, 2, 0)", "x.select(1, -1)", "x.detach() * x"),
            *("x.permute([2, 0, 1])", "x.transpose(0, -1)", "x.unsqueeze(1)", "x.unsqueeze(-1)", "x.unfold(2, 2, 1)"),
            *("x.unfold(1, 1, 2)", "x.reshape([4, -1])", "x.reshape([24])", "x.flatten()", "x.flatten(1)"),
            *("x.flatten(0, 1)", "x.clone()", "x.contiguous()", "x.permute([1, 2, 0]).reshape([6, 4])"),
            *("x.contiguous().view([6, -1])", "x.select(0, 1).t()", "x.select(0, 0) * x.select(0, 1) + x"),
            "x.select(0, 0).select(0, 1).select(0, 2)",
        ],
        x=BLOCK,
    ),
    *each(
        [
            "x.squeeze()",
            "x.squeeze(0)",
            "x.squeeze(1)",
            "x.expand([2, 4, -1, 5])",
            "x.expand([0, 3, 1])",
            "x.expand([2, 3, 2]).reshape([-1])",
            "x.expand([2, 3, 2]).sum(0)",
        ],
        x=floats(1, 3, 1),
    ),
    *each(["x.unsqueeze(0)", "x.reshape([1, 1])", "x.flatten()", "x.expand([3])", "x.squeeze()"], "scalar", x=floats()),
    *each(["x.reshape([3, 0, 2])", "x.flatten()", "x.t()"], "empty", x=floats(0, 3)),
    *(
        case(f"slice {a}:{b}:{step}", f"x[:, {a}:{b}:{step}]", f"x:slice(1, {a}, {b}, {step})", x=floats(2, 7))
        for a, b, step in [(1, 6, 2), (-3, 99, 1), (-99, -1, 3), (5, 2, 1), (0, 7, 99)]
    ),
    *(
        translated(expression, "", error, x=MATRIX)
        for expression, error in [
            *(("x.narrow(1, 3, 2)", "narrow"), ("x.select(0, 3)", "select"), ("x.permute([0, 0])", "permute")),
            *(("x.reshape([5, -1])", "[3, 4]"), ("x.expand([2, 4])", "[3, 4]"), ("x.unfold(0, 4, 1)", "unfold")),
        ]
    ),
]

UPDATES = [*(f"{name}_(y)" for name in ("add", "sub", "mul", "div", "copy")), "add_(y, alpha=2)", "mul_(3)", "fill_(2)"]
UPDATES += ["zero_()", "relu_()", "exp_()", "sigmoid_()", "tanh_()", "neg_()", "abs_()", "clamp_(-1, 1)", "pow_(2)"]

IN_PLACE = [
    *each([f"z = x * 1; z.{update}; z" for update in UPDATES], x=MATRIX, y=floats(4, low=0.5)),
    *each([f"z = x * 1; z.narrow(0, 1, 2).{update}; z" for update in UPDATES], x=MATRIX, y=floats(4, low=0.5)),
    *each(
        [f"x.{update}; x" for update in UPDATES],
        "untracked",
        x=floats(3, 19, grad=False),
        y=floats(19, low=0.5, grad=False),
    ),
    *each(
        [
            "z = torch.zeros([3, 4], dtype=real); z.select(0, 1).copy_(y); z.select(1, 2).add_(x.select(1, 0)); z",
            "z = x * 1; v = z.select(0, 1); z.mul_(y); v",
            "z = x * 1; v = z.t(); z.select(0, 0).copy_(y); v * v",
            "z = x * 1; a = z.narrow(1, 0, 3); b = z.narrow(1, 1, 3); a.mul_(2); b.add_(1); a * b, z",
            "z = x * 1; z.t().narrow(0, 1, 2).select(1, 0).mul_(y.narrow(0, 0, 2)); z",
            "z = x * 1; z.select(0, 0).copy_(z.select(0, 2)); z",
            "z = x * 1; w = z + y; z.zero_(); w + z",
            "z = x * 1; z.add_(z); z",
            "z = x.contiguous().clone(); z.view([-1]).narrow(0, 3, 4).copy_(y); z",
        ],
        x=MATRIX,
        y=floats(4),
    ),
    case(
        "overlapping copy",
        "x[1:].copy_(x[:-1].clone()); x",
        "x:narrow(0, 1, 39):copy_(x:narrow(0, 0, 39)); return x",
        x=floats(40, grad=False),
    ),
    case("overlapping add", "x.add_(x.t().clone())", "x:add_(x:t())", x=floats(5, 5, grad=False)),
    translated("x.copy_(y)", "converts", x=ints(2, 3), y=floats(3, low=-9, high=9, grad=False)),
    translated("x.add_(y)", "narrows", x=floats(3, dtype="float32", grad=False), y=floats(3, dtype="float64")),
    translated("x.add_(0.5)", "integers", "int64", x=ints(3)),
    translated("x.add_(y)", "would grow", "[3, 4]", x=floats(4, grad=False), y=MATRIX),
    translated("x.add_(1)", "leaf", "leaf", x=MATRIX),
    translated("x.select(0, 0).zero_()", "view of a leaf", "leaf", x=MATRIX),
    translated("x.expand([3, 4]).add_(1)", "", "add", x=floats(4, grad=False)),
    translated("z = x.exp(); z.add_(1); z.sum().backward(); x", "", "in place", x=MATRIX),
    translated("z = (x * x).sum(); z.backward(); z.backward(); x", "", "retain_graph", x=MATRIX),
]

CONVENIENCES = [
    *each(["x.clamp_min(y)", "x.clamp_max(y)", "x.clip(y, y + 1)", "y.expand_as(x)"], x=MATRIX, y=floats(4)),
    *each(
        [
            "x.unflatten(2, [2, -1])",
            "x.movedim(0, -1)",
            "x.movedim(-1, 1)",
            "x.reshape(4, 6)",
            "x.permute(1, 0, 2)",
            "x.reshape_as(x.transpose(0, 2))",
            "x.broadcast_to([2, 2, 3, 4])",
            "x.double(), x.long(), x.bool()",
        ],
        x=BLOCK,
    ),
    *each(
        ["x.isclose(y)", "x.isclose(y, rtol=0.5, equal_nan=True)"],
        x=given([1, 1, INF, INF, NAN, 0]),
        y=given([1.000001, 1.5, INF, -INF, NAN, 1e-9]),
    ),
    *each(
        [
            "torch.zeros_like(x), torch.ones_like(x, dtype=torch.int8), torch.full_like(x, -inf)",
            "x.new_zeros([2]), x.new_ones([]), x.new_full([1, 2], 2.5)",
        ],
        x=MATRIX,
    ),
    *each(
        [f"z = x * 1; z.{name}_(); z" for name in ("sqrt", "log", "reciprocal", "square", "sin", "erf", "floor")],
        x=floats(5, low=0.2),
    ),
    *each(
        [
            f"z = x * 1; z.{update}; z"
            for update in ("lerp_(y, 0.3)", "pow_(y)", "atan2_(y)", "clamp_min_(y)", "gt_(y)")
        ],
        x=floats(2, 3, low=0.2),
        y=floats(3, low=0.2),
    ),
]

FAR_ENDS = [
    *each(
        ["x.floor_divide(y), x % y, x.fmod(y)", "x * y, x - y, x.abs()"],
        "int32 limits",
        x=given([[-(2**31) + 1], [2**31 - 1]], "int32"),
        y=given([-1, 1, 2**31 - 1], "int32"),
    ),
    *each(
        ["x.floor_divide(y)", "x % y", "x.div(y, rounding_mode='trunc')"],
        "inexact",
        x=given([1, -1, 0.3, 1e10, -1e-10], "float32", grad=False),
        y=given([[0.1], [-0.1], [3]], "float32", grad=False),
    ),
    *each(
        ["x.div(y, rounding_mode='floor')", "x.div(y, rounding_mode='trunc')"],
        "gradient",
        x=MATRIX,
        y=floats(4, low=0.3),
    ),
    *each(
        ["1 / x.abs()", "1 / -x", "1 / (x * -1)", "1 / x.round()", "1 / x.ceil()", "x.atan2(x * 0 - 1)"],
        "signed zeros",
        x=given([0.0, -0.0, -0.3], grad=False),
    ),
    *each(
        ["x.sin()", "x.cos()", "x.tan()", "x.round()", "x.floor()", "x % 3"],
        "large",
        x=given([1e4, -123456.5, 8388607.5, 1e10, -3e20], grad=False),
    ),
    *each(methods("exp sinh cosh expm1"), "near overflow", x=given([88.5, 89, 89.3, 95, -89], grad=False)),
    *each(
        [
            *methods("exp tanh sigmoid relu abs sqrt log"),
            "F.gelu(x)",
            "F.silu(x)",
            "F.softplus(x)",
            "F.leaky_relu(x)",
            "x * x",
            "1 / x",
        ],
        "gradient at infinity",
        x=given([INF, -INF, NAN]),
    ),
    *each(
        ["x.sum(1)", "x.amax(1)", "x.argmax(1)", "x.argmin(0)", "x.max()", "x.relu()", "x.clamp(0, 1)"],
        "NaN far in",
        x=given(
            [[NAN if (i, j) in ((0, 40), (1, 66)) else (i + j * 7) % 11 for j in range(67)] for i in range(3)],
            grad=False,
        ),
    ),
    *each(
        ["x.argmax()", "x.argmax(1)", "x.argmin(0)", "x.amax(1)"], "many ties", x=ints(70, 530, high=9, dtype="real")
    ),
    # At NaN, PyTorch's own scalar and vector loops give ELU different gradients.
    translated("F.elu(x)", "gradient at infinity", x=given([INF, -INF])),
    *each(["x.max()", "x.max(0)"], "gradient at NaN", x=given([1, NAN, 3, NAN])),
    *each(["x.norm()", "x.var()", "x.mean()"], "huge", x=given([1e18, -1e18, 3e17], grad=False)),
    *(
        translated(
            "x + y, x * y, x / y, x * 0.1, x.gt(y), x.amax(0), x.var(), x.norm()",
            t,
            x=floats(19, dtype=t, grad=False),
            y=floats(19, low=0.3, dtype=t, grad=False),
        )
        for t in TYPES[6:8]
    ),
    translated(
        "(x * y).sum(0) + x.mean(0)", "float16 gradients", x=floats(9, 4, dtype="float16"), y=floats(4, dtype="float16")
    ),
    translated(
        "x + y, (x * y).sum([1, 3, 6])",
        "eight dimensions",
        x=floats(2, 1, 2, 1, 2, 3, 1, 2),
        y=floats(3, 1, 2, 1, 1, 2, 2),
    ),
]

# Where dlrun differs on purpose, the PyTorch side spells out what it does instead.
DIFFERENCES = [
    case(
        "a number is not wrapped to the type it is compared with",
        "x.long().gt(300), x.long().eq(-1)",
        "x:gt(300), x:eq(-1)",
        x=BYTES,
    ),
    case("amax gives its gradient to the NaNs, as max does", "x.max()", "x:amax(0)", x=given([1, NAN, 3, NAN])),
    case("numbers alone are float32", "torch.where(m, 1.0, 2.0)", "dl.where(m, 1, 2)", m=bools(5)),
    case("a whole number is an integer", "x * 2", "x * 2.0", x=SIGNED),
]

CASES = [*CONVENIENCES, *FAR_ENDS, *DIFFERENCES, *ELEMENTWISE, *BINARY, *PROMOTION, *REDUCTIONS, *VIEWS, *IN_PLACE]
