"""Einstein summation."""

from casebook import Case, floats, ints, translated


def einsum(equation: str, *shapes: tuple[int, ...], error: str | None = None) -> Case:
    inputs = {name: floats(*shape) for name, shape in zip("abcde", shapes, strict=False)}
    return translated(f"torch.einsum({equation!r}, {', '.join(inputs)})", " ".join(map(str, shapes)), error, **inputs)


CASES = [
    einsum("ij,jk->ik", (3, 4), (4, 2)),
    einsum("bhqd, bhkd -> bqhk", (2, 3, 4, 5), (2, 3, 2, 5)),
    einsum("i,i", (5,), (5,)),
    einsum("i,j", (3,), (2,)),
    einsum("baB", (2, 3, 4)),
    einsum("ii", (3, 3)),
    einsum("iji->ji", (3, 2, 3)),
    einsum("iii,ijj->ij", (2, 2, 2), (2, 3, 3)),
    einsum("ij,kl->", (2, 3), (4, 2)),
    einsum(",->", (), ()),
    einsum("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    einsum("i...j,j...->...i", (2, 3, 4, 5), (5, 1)),
    einsum("...i->i", (2, 3, 4)),
    einsum("i->...i", (3,)),
    einsum("ij,jk->ik", (3, 1), (4, 2)),
    einsum("ij,jk->ik", (3, 0), (0, 2)),
    einsum("bn,anm,bm->ba", (2, 5), (3, 5, 4), (2, 4)),
    einsum("ab,cd,bc,de,ea", (2, 3), (4, 2), (3, 4), (2, 3), (3, 2)),
    einsum("abcdefgh,abcdefgh->abcdefg", (2, 1, 2, 1, 2, 2, 2, 3), (2, 1, 2, 1, 2, 2, 2, 3)),
    translated("torch.einsum('ij,j', [a, b])", a=floats(2, 3), b=floats(3)),
    translated("torch.einsum('ij,jk', a, b)", "integers", a=ints(2, 3), b=ints(3, 2)),
    translated("torch.einsum('i,j', a, b)", "of two types", a=ints(2), b=floats(3)),
    translated("torch.einsum('i,i', a, b)", "of two types", "einsum: expected every operand", a=ints(3), b=floats(3)),
    einsum("ij,jk", (2, 3), (4, 2), error="'j' has size 4 in operand 1"),
    einsum("...,...", (2,), (3,), error="'...' has size 3"),
    einsum("ii", (1, 3), error="'i' has size 3"),
    einsum("ij", (2,), error="2 letters for operand 0"),
    einsum("i", (2, 2), error="1 letters for operand 0"),
    einsum("i,i", (2,), error="more operands than the 1 given"),
    einsum("i", (2,), (2,), error="fewer operands than the 2 given"),
    einsum("i->ii", (2,), error="'i' is repeated"),
    einsum("i->j", (2,), error="'j' is in no operand"),
    einsum("i->i,i", (2,), error="to end before ',i'"),
    einsum("i1", (2, 2), error="got '1'"),
    einsum("...i...", (2, 2), error="at most one '...'"),
]
