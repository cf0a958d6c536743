"""Ops that the Lua package composes of others."""

from casebook import INF, NAN, bools, case, floats, given, ints, translated

BOTH = "return_inverse=True, return_counts=True"
ACTIVATIONS = "F.relu6(x), F.hardtanh(x), F.hardtanh(x, -3, max_val=0.5), F.hardswish(x), F.mish(x)"
# The kinks, and the float32 numbers next to 3 and 6.
KINKS = [0, -0.0, 6, 1, -1, 0.5, 3, -3, 3 - 2**-22, 2**-22 - 3, 6 - 2**-21]
FAR = [-200, -87, -30, -9, 9, 30, 200, INF, -INF]

CASES = [
    translated(ACTIVATIONS, x=floats(2, 19, low=-7, high=7)),
    translated(ACTIVATIONS, "at kinks", x=given(KINKS)),
    translated(f"{ACTIVATIONS}, F.hardsigmoid(x)", "no gradient", x=given([*KINKS, *FAR, NAN], grad=False)),
    # PyTorch's slope is 1/6 rounded to float32, also in float64.
    translated("F.hardsigmoid(x)", x=given([*KINKS, *FAR, NAN], dtype="float32")),
    # At NaN, PyTorch's gradients of hardtanh and hardswish differ between its vector loop and the loop's tail.
    translated("F.relu6(x), F.hardtanh(x)", "far out", x=given([*FAR, NAN])),
    translated("F.hardswish(x)", "far out", x=given(FAR)),
    translated("F.hardswish(x)", "NaN", x=given([NAN] * 64)),
    translated("F.mish(x)", "far out", x=given([*FAR, NAN])),
    translated("F.relu6(x), F.hardswish(x), F.mish(x)", "float16", x=floats(9, low=-4, high=7, dtype="float16")),
    translated("F.relu6(x), F.hardtanh(x, -1.5, 2.5)", "integers", x=ints(9, low=-4, high=9, dtype="int32")),
    translated("F.hardswish(x)", "integers", "floating-point", x=ints(3)),
    translated("F.hardtanh(x, 2, 1)", "", "at most max_val", x=floats(3)),
    case(
        "activations in place",
        "F.hardswish(x * 3, inplace=True), F.relu6(y, inplace=True), y",
        "(x * 3):hardswish_(), y:relu6_(), y",
        x=floats(9),
        y=given(KINKS, grad=False),
    ),
    translated("F.prelu(x, w)", x=floats(2, 3, 4), w=floats(3)),
    translated("F.prelu(x, w)", "at 0", x=given([-1, 0, 2]), w=floats(1)),
    translated("F.prelu(x, w)", "mismatch", "[1] or [3], got [4]", x=floats(2, 3, 4), w=floats(4)),
    translated("F.rms_norm(x, [4])", x=floats(3, 4)),
    translated("F.rms_norm(x, [3, 4], w, 0.1)", x=floats(2, 3, 4), w=floats(3, 4)),
    translated("F.rms_norm(x, [2])", "float16", x=given([[300, 400]], dtype="float16", grad=False)),
    translated("F.rms_norm(x, [3])", "mismatch", "ends in [3]", x=floats(3, 4)),
    translated("F.instance_norm(x, weight=w, bias=b)", x=floats(2, 3, 4, 2), w=floats(3), b=floats(3)),
    translated("F.instance_norm(x)", "one pixel", "several values", x=floats(2, 3, 1, 1)),
    translated("torch.meshgrid(x, y, z, indexing='ij')", x=floats(2), y=floats(), z=floats(3)),
    translated("torch.meshgrid([x, y, z], indexing='xy')", x=floats(2), y=floats(3), z=floats(4)),
    translated("torch.meshgrid(x, x)", "matrices", "vectors", x=floats(2, 2)),
    translated("x.quantile(0.3)", x=floats(3, 4)),
    translated("x.quantile(0.5, 0)", "scalar", x=floats()),
    translated("x.quantile(0.5, keepdim=True)", x=floats(3, 4)),
    translated("x.quantile(q, 1, True)", x=floats(2, 6, 3), q=given([0, 0.45, 1], grad=False)),
    translated("x.quantile(q, 0)", x=floats(6, 2), q=given([0.25, 0.7])),
    translated("x.quantile(0.5, 1)", "NaN", x=given([[1, NAN, 3], [4, 2, 8]], grad=False)),
    *[
        translated(f"x.quantile(q, -1, interpolation={name!r})", x=floats(2, 5), q=given([0.125, 0.375], grad=False))
        for name in ("lower", "higher", "nearest", "midpoint")
    ],
    translated("x.quantile(1.5)", "", "from 0 to 1", x=floats(3)),
    translated("x.quantile(0.5)", "empty", "at least one", x=floats(0)),
    translated("x.unique()", x=given([2, -1, 2, 0.5, NAN, NAN], grad=False)),
    translated("x.unique(return_counts=True)", x=bools(5)),
    translated(f"x.unique({BOTH})", x=ints(3, 4, high=5)),
    translated(f"x.unique({BOTH})", "empty", x=ints(0)),
    translated(f"x.unique({BOTH})", "scalar", x=ints()),
    translated(f"torch.unique(x, {BOTH}, dim=1)", x=ints(2, 12, 1, high=2)),
    case(
        "instance_norm's running statistics",
        "F.instance_norm(x, m, v, momentum=0.3), m, v",
        "dl.instance_norm(x, m, v, { momentum = 0.3 }), m, v",
        x=floats(2, 3, 5),
        m=floats(3, grad=False),
        v=floats(3, low=0.5, grad=False),
    ),
]
