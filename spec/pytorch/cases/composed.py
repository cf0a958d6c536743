"""Ops that the Lua package composes of others."""

from casebook import NAN, bools, case, floats, given, ints, translated

BOTH = "return_inverse=True, return_counts=True"

CASES = [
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
