"""Pooling, resizing, normalisation, softmax, look-ups and losses."""

from casebook import INF, NAN, Case, Input, floats, given, ints, translated

REDUCTIONS = ("mean", "sum", "none")


def call(expression: str, error: str | None = None, /, **inputs: Input) -> Case:
    """A case whose name also tells its inputs apart; a star marks those with a gradient."""
    note = " ".join(f"{name}={item.dtype}{list(item.shape)}" + "*" * item.grad for name, item in inputs.items())
    return translated(expression, note + " fails" * bool(error), error, **inputs)


def fixed(*shape: int, low: float = 0.5, high: float = 2) -> Input:
    return floats(*shape, low=low, high=high, grad=False)


def probabilities(*shape: int) -> Input:
    return floats(*shape, low=0.02, high=0.98)


def labels(values: object) -> Input:
    return given(values, "int64")


IMAGES = floats(2, 11, 7, 6)
SEQUENCES = floats(2, 5, 13)

POOLING = [
    *(
        call(f"F.max_pool2d(x, {options})", x=IMAGES)
        for options in [
            "2",
            "3, 2, 1, return_indices=True",
            "[3, 2], stride=[1, 2], padding=[1, 0]",
            "2, 1, 1, 2, return_indices=True",
            "3, 2, ceil_mode=True",
            "2, 3, 1, ceil_mode=True, return_indices=True",
            "[7, 6]",
            "8, 3, ceil_mode=True",
        ]
    ),
    call("F.max_pool2d(x, 2, 1, return_indices=True)", x=ints(2, 9, 4, 5, high=2, dtype="real")),
    call(
        "F.max_pool2d(x, 2, return_indices=True)",
        x=given([[[[NAN, 1, -INF, -INF, 1, INF], [NAN, 5, -INF, -INF, NAN, 2]]]]),
    ),
    call("F.max_pool2d(x, 2, return_indices=True)", x=floats(3, 5, 5)),
    call("F.max_pool2d(x, 2)", x=floats(0, 3, 4, 4)),
    call("F.max_pool2d(x, 2)", x=floats(2, 3, 4, 4, dtype="bfloat16")),
    call("F.max_pool1d(x, 3, 2, 1, 2, True, return_indices=True)", x=SEQUENCES),
    call("F.max_pool1d(x, 2)", x=floats(3, 7)),
    call("F.max_pool2d(x, 8)", "too small", x=IMAGES),
    call("F.max_pool2d(x, 2, padding=2)", "half", x=IMAGES),
    call("F.max_pool2d(x, 2, 0)", "stride", x=IMAGES),
    call("F.max_pool2d(x, [2, 2, 2])", "kernel_size", x=IMAGES),
    call("F.max_pool2d(x, 2)", "[4, 4]", x=floats(4, 4)),
    *(
        call(f"F.avg_pool2d(x, {options})", x=IMAGES)
        for options in [
            "2",
            "3, 2, 1",
            "3, 2, 1, count_include_pad=False",
            "[3, 4], [2, 3], [1, 2], True",
            "3, 2, 1, True, False",
            "3, 2, ceil_mode=True",
            "3, 1, 1, divisor_override=5",
        ]
    ),
    call("F.avg_pool2d(x, 2)", x=floats(2, 3, 4, 4, dtype="float16")),
    call("F.avg_pool1d(x, 4, 3, 2, True)", x=SEQUENCES),
    call("F.avg_pool1d(x, 3, 1, 1, count_include_pad=False)", x=floats(3, 7)),
    call("F.avg_pool2d(x, 2, divisor_override=0)", "divisor_override", x=IMAGES),
    *(call(f"F.adaptive_avg_pool2d(x, {size})", x=IMAGES) for size in ["1", "[3, 4]", "[9, 13]"]),
    *(call(f"F.adaptive_max_pool2d(x, {size}, return_indices=True)", x=IMAGES) for size in ["1", "[3, 4]", "[9, 13]"]),
    call("F.adaptive_avg_pool2d(x, 2)", x=floats(3, 5, 5)),
    call("F.adaptive_avg_pool1d(x, 5)", x=SEQUENCES),
    call("F.adaptive_max_pool1d(x, 5)", x=SEQUENCES),
]

SIZES = ["[10, 17]", "[3, 4]", "1", "scale_factor=2", "scale_factor=[1.7, 0.6]"]

RESIZING = [
    *(
        call(f"F.interpolate(x, {size}, {mode})", x=floats(2, 9, 7, 6))
        for size in SIZES
        for mode in ["mode='nearest'", "mode='bilinear'", "mode='bilinear', align_corners=True"]
    ),
    call("F.interpolate(x, [10, 17], mode='nearest-exact')", x=IMAGES),
    call("F.interpolate(x, scale_factor=0.5, mode='area')", x=IMAGES),
    call("F.interpolate(x, scale_factor=[1.1, 2], mode='bilinear')", x=IMAGES),
    call("F.interpolate(x, 3, mode='bilinear')", x=floats(1, 2, 1, 1)),
    call("F.interpolate(x, 30)", x=SEQUENCES),
    call("F.interpolate(x, scale_factor=2.5, mode='linear')", x=SEQUENCES),
    call("F.interpolate(x, 6, mode='linear', align_corners=True)", x=SEQUENCES),
    call("F.interpolate(x)", "size and scale_factor", x=IMAGES),
    call("F.interpolate(x, 4, 2)", "size and scale_factor", x=IMAGES),
    call("F.interpolate(x, 4, align_corners=True)", "align_corners", x=IMAGES),
    call("F.interpolate(x, 4, mode='linear')", "linear", x=IMAGES),
    call("F.interpolate(x, scale_factor=0.01)", "scale_factor", x=IMAGES),
]


def batch_norm(options: str, *shape: int) -> Case:
    channels = shape[1]
    parameters = {name: floats(channels) for name in "wb" if name in options.split(", ")}
    expression = f"y = F.batch_norm(x, m, v, {options}); y, m, v"
    return call(expression, x=floats(*shape), m=fixed(channels), v=fixed(channels), **parameters)


NORMS = [
    *(
        batch_norm(f"w, b, {training}, 0.3", *shape)
        for training in (True, False)
        for shape in [(6, 11), (3, 4, 9), (3, 19, 5, 3), (2, 3, 2, 3, 4), (5, 1, 3, 3)]
    ),
    batch_norm("w, b, False", 1, 5),
    batch_norm("w, b, True", 1, 5, 2, 3),
    batch_norm("w, None, True, eps=0.1", 4, 5, 3),
    batch_norm("None, b, True", 4, 5, 3),
    call("F.batch_norm(x, None, None, training=True)", x=floats(4, 5, 3)),
    call("F.batch_norm(x, None, None, w, b, True)", x=fixed(4, 5, 3), w=floats(5), b=floats(5)),
    call("F.batch_norm(x, None, None, w, b, True)", x=floats(4, 5, 3), w=fixed(5), b=fixed(5)),
    call("F.batch_norm(x, None, None, w, b, True).relu()", x=floats(9, 10, 6, 6), w=floats(10), b=floats(10)),
    call(
        "F.batch_norm(x, None, None, w, None, True)",
        x=floats(6, 3, 4, dtype="bfloat16"),
        w=floats(3, dtype="float32", grad=False),
    ),
    call("F.batch_norm(x, None, None, training=True)", "more than 1 value per channel", x=floats(1, 5, 1, 1)),
    call("F.batch_norm(x, None, None)", "running_mean", x=floats(4, 5)),
    call("F.batch_norm(x, m, m)", "[4]", x=floats(4, 5), m=fixed(4)),
    call("F.layer_norm(x, [19], w, b)", x=floats(3, 4, 19), w=floats(19), b=floats(19)),
    call("F.layer_norm(x, [4, 5], w, b, 0.1)", x=floats(3, 4, 5), w=floats(4, 5), b=floats(4, 5)),
    call("F.layer_norm(x, [3, 4], w)", x=floats(3, 4), w=floats(3, 4)),
    call("F.layer_norm(x, [7], None, b)", x=floats(5, 7), b=floats(7)),
    call("F.layer_norm(x, [70])", x=floats(2, 70)),
    call("F.layer_norm(x, [7], w, b)", x=floats(0, 7), w=floats(7), b=floats(7)),
    call("F.layer_norm(x, [4])", "[3, 5]", x=floats(3, 5)),
    *(call(f"F.group_norm(x, {n}, w, b)", x=floats(3, 12, 3, 5), w=floats(12), b=floats(12)) for n in (1, 3, 12)),
    call("F.group_norm(x, 2, w, b)", x=floats(4, 10), w=floats(10), b=floats(10)),
    call("F.group_norm(x, 2, eps=0.1)", x=floats(1, 6, 7)),
    call("F.group_norm(x, 4)", "num_groups", x=floats(2, 6, 3)),
    call("F.normalize(x)", x=floats(3, 5, 2)),
    call("F.normalize(x, 1, -1)", x=floats(3, 5)),
    call("F.normalize(x, eps=0.5)", x=given([[0, 0], [0.1, 0.2], [3, 4]])),
]

SOFTMAX = [
    case
    for name in ("softmax", "log_softmax")
    for case in [
        *(call(f"F.{name}(x, {dim})", x=floats(3, 19, 10, low=-6, high=6)) for dim in (0, 1, -1)),
        call(f"x.{name}(dim=1)", x=floats(4, 1, 3)),
        call(f"x.{name}(0)", x=floats()),
        call(f"x.{name}(1)", x=floats(0, 3)),
        call(f"x.{name}(1)", x=floats(3, 5, dtype="float16")),
        call(f"x.{name}(1)", x=given([[1e8, 1e8, 0], [-INF, 1, 2], [-INF, -INF, -INF], [NAN, 1, 2], [INF, 1, 2]])),
        call(f"x.{name}(2)", name, x=floats(3, 5)),
    ]
]

LOOKUPS = [
    call("F.embedding(i, w)", i=ints(3, 4, high=5), w=floats(5, 9)),
    call("F.embedding(i, w, 2)", i=labels([2, 0, 2, 4, 0]), w=floats(5, 3)),
    call("F.embedding(i, w, padding_idx=-1)", i=ints(12, high=3, dtype="int32"), w=floats(3, 2)),
    call("F.embedding(i, w)", i=labels(3), w=floats(5, 3)),
    call("F.embedding(i, w)", i=ints(0), w=floats(5, 3)),
    call("F.embedding(i, w)", "index 5", i=labels([0, 5]), w=floats(5, 3)),
    call("F.embedding(i, w)", "index -1", i=labels([-1]), w=floats(5, 3)),
    call("F.embedding(i, w)", "integer", i=fixed(3), w=floats(5, 3)),
    call("F.one_hot(i, 6)", i=ints(3, 4, high=5)),
    call("F.one_hot(i)", i=labels([2, 0, 3])),
    call("F.one_hot(i, 3)", i=labels(1)),
    call("F.one_hot(i, 2)", "label 2", i=labels([0, 2])),
    call("F.dropout(x, 0)", x=floats(3, 4)),
    call("F.dropout(x, 1)", x=floats(3, 4)),
    call("F.dropout(x, 0.5, False)", x=floats(3, 4)),
    call("F.dropout2d(x, 1)", x=floats(2, 3, 2, 2)),
    call("F.dropout(x, 1.5)", "1.5", x=floats(3)),
]

PAIR = {"x": floats(3, 5, 2, 3), "t": floats(3, 5, 2, 3)}
LOGITS = {"x": floats(7, 3, low=-8, high=8), "t": probabilities(7, 3)}
PROBABILITIES = {"x": probabilities(7, 3), "t": probabilities(7, 3)}

ELEMENTWISE_LOSSES = [
    *(
        case
        for how in (f"reduction='{reduction}'" for reduction in REDUCTIONS)
        for case in [
            *(call(f"F.{name}_loss(x, t, {how})", **PAIR) for name in ("mse", "l1", "huber", "smooth_l1")),
            call(f"F.binary_cross_entropy_with_logits(x, t, {how})", **LOGITS),
            call(
                f"F.binary_cross_entropy_with_logits(x, t, w, {how}, pos_weight=p)", **LOGITS, w=fixed(7, 1), p=fixed(3)
            ),
            call(f"F.binary_cross_entropy(x, t, {how})", **PROBABILITIES),
            call(f"F.mse_loss(x, t, {how})", x=floats(0, 3), t=floats(0, 3)),
        ]
    ),
    call("F.mse_loss(x, t)", x=floats(), t=floats()),
    call("F.mse_loss(x, t)", x=fixed(5), t=floats(5)),
    call("F.mse_loss(x, t)", x=floats(9, dtype="float16"), t=floats(9, dtype="float16")),
    call("F.l1_loss(x, t)", x=given([1, 2, 3]), t=given([1, 0, 4])),
    call("F.huber_loss(x, t, delta=0.3)", **PAIR),
    call("F.smooth_l1_loss(x, t, beta=1.7)", **PAIR),
    call("F.smooth_l1_loss(x, t, beta=0)", **PAIR),
    call("F.huber_loss(x, t, delta=0)", "delta", **PAIR),
    call("F.mse_loss(x, t, reduction='average')", "average", **PAIR),
    call("F.binary_cross_entropy_with_logits(x, t, w)", **LOGITS, w=fixed(3)),
    call(
        "F.binary_cross_entropy_with_logits(x, t, reduction='none')", x=given([-200, 200, 0, 90]), t=given([1, 0, 1, 1])
    ),
    call("F.binary_cross_entropy(x, t, w)", **PROBABILITIES, w=fixed(3)),
    call(
        "F.binary_cross_entropy(x, t, reduction='none')",
        x=given([0, 1, 0, 1], grad=False),
        t=given([0, 0, 1, 1], grad=False),
    ),
    call("F.binary_cross_entropy(x, t)", "1.5", x=given([0.5, 1.5]), t=given([0, 1])),
    call("F.binary_cross_entropy_with_logits(x, t)", "[4, 1] and [4]", x=floats(4, 1), t=floats(4)),
]

SCORES = {"x": floats(6, 11, low=-5, high=5), "t": labels([3, 0, 10, 3, 7, 1])}
MAPS = {"x": floats(2, 4, 3, 5), "t": ints(2, 3, 5, high=4)}

CLASS_LOSSES = [
    *(
        case
        for how in (f"reduction='{reduction}'" for reduction in REDUCTIONS)
        for case in [
            call(f"F.cross_entropy(x, t, {how})", **SCORES),
            call(f"F.cross_entropy(x, t, w, ignore_index=3, {how}, label_smoothing=0.2)", **SCORES, w=fixed(11)),
            call(f"F.cross_entropy(x, t, w, ignore_index=1, {how})", **MAPS, w=fixed(4)),
            call(
                f"F.cross_entropy(x, t, w, {how}, label_smoothing=0.1)",
                x=floats(2, 4, 3),
                t=probabilities(2, 4, 3),
                w=fixed(4),
            ),
            call(f"F.nll_loss(x, t, w, ignore_index=0, {how})", **SCORES, w=fixed(11)),
            call(f"F.cross_entropy(x, t, {how})", x=floats(5), t=labels(2)),
        ]
    ),
    call("F.cross_entropy(x, t, label_smoothing=0.3)", **MAPS),
    call("F.cross_entropy(x, t)", x=floats(5, 3), t=probabilities(5, 3)),
    call("F.cross_entropy(x, t)", x=floats(4), t=probabilities(4)),
    call("F.cross_entropy(x, t)", x=floats(3, 4), t=labels([1, -100, 3])),
    call("F.cross_entropy(x, t)", x=floats(3, 4), t=ints(3, high=4, dtype="uint8")),
    call("F.cross_entropy(x, t)", x=floats(3, 4, dtype="bfloat16"), t=ints(3, high=4)),
    call("F.cross_entropy(x, t)", x=given([[1e8, 1e8]]), t=labels([0])),
    call("F.cross_entropy(x, t)", x=given([[-INF, 1, 2], [-INF, 3, 1]]), t=labels([-100, 2])),
    call("F.cross_entropy(x, t, reduction='sum')", x=floats(2, 3), t=labels([-100, -100])),
    call("F.nll_loss(x, t)", **MAPS),
    call("F.cross_entropy(x, t)", "label 4", x=floats(2, 4), t=labels([0, 4])),
    call("F.nll_loss(x, t)", "label -1", x=floats(2, 4), t=labels([-1, 0])),
    call("F.cross_entropy(x, t)", "[3]", x=floats(2, 4), t=labels([0, 1, 2])),
    call("F.cross_entropy(x, t)", "integer", x=floats(5, 4), t=fixed(5)),
    call("F.cross_entropy(x, t, w)", "weight", **SCORES, w=fixed(3)),
    call("F.cross_entropy(x, t, label_smoothing=1.5)", "label_smoothing", **SCORES),
]

CASES = [*POOLING, *RESIZING, *NORMS, *SOFTMAX, *LOOKUPS, *ELEMENTWISE_LOSSES, *CLASS_LOSSES]
