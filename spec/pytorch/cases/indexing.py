"""Joining, indexing and sorting."""

from casebook import case, floats

CASES = [
    case("cat", "torch.cat([x, y], 1)", "dl.cat({x, y}, 1)", x=floats(2, 3, 4), y=floats(2, 1, 4)),
]
