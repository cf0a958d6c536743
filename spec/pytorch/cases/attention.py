"""Scaled dot-product attention."""

from casebook import INF, Case, Input, case, floats, given, translated

Shape = tuple[int, ...]
SEEN = [[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]]  # the second query sees nothing


def attend(
    options: str = "",
    query: Shape = (2, 2, 3, 5),
    key: Shape = (2, 2, 4, 5),
    value: Shape = (2, 2, 4, 3),
    note: str = "",
    error: str | None = None,
    **mask: Input,
) -> Case:
    call = f"F.scaled_dot_product_attention(q, k, v{', ' if options else ''}{options})"
    return translated(
        call, f"{query} {key} {value} {note}", error, q=floats(*query), k=floats(*key), v=floats(*value), **mask
    )


CASES = [
    attend(),
    attend("scale=0.9"),
    attend("scale=0.0"),
    attend("dropout_p=1.0"),
    attend("is_causal=True"),
    attend("is_causal=True", (5, 2), (3, 2), (3, 4)),
    attend("is_causal=True", (1, 2, 19, 8), (1, 2, 19, 8), (1, 2, 19, 8)),
    attend("", (2, 1, 3, 5), (3, 4, 5), (4, 2)),
    attend("", (2, 3, 5), (2, 0, 5), (2, 0, 2)),
    attend("", (0, 3, 5), (0, 4, 5), (0, 4, 2)),
    attend("enable_gqa=True", (2, 6, 3, 5)),
    attend("is_causal=True, enable_gqa=True", (4, 3, 5), (1, 4, 5), (2, 4, 3)),
    attend("m", note="bool", m=given(SEEN, dtype="bool")),
    attend("attn_mask=m", note="padding", m=given([[[[1, 1, 0, 0]]], [[[0, 0, 0, 0]]]], dtype="bool")),
    attend("m", note="learned", m=floats(2, 3, 4)),
    attend("m", note="infinite", m=given([[0.5 if seen else -INF for seen in row] for row in SEEN], grad=False)),
    case(
        "float16 scores that overflow",
        "F.scaled_dot_product_attention(q, q, q)",
        "dl.scaled_dot_product_attention(q, q, q)",
        q=given([[400, 300], [-500, 200]], dtype="float16", grad=False),
    ),
    attend("", (5,), (4, 5), (4, 3), error="[..., length, features]"),
    attend("", (3, 5), (4, 6), (4, 3), error="as many features"),
    attend("", (3, 5), (4, 5), (2, 3), error="as many keys as values"),
    attend("", (2, 6, 3, 5), error="enable_gqa"),
    attend("enable_gqa=True", (2, 3, 3, 5), error="a multiple"),
    attend("m", note="transposed", error="[2, 2, 3, 4], got [4, 3]", m=floats(4, 3)),
    attend("m", note="integer", error="bool or floating-point", m=given(SEEN, dtype="int64")),
]
