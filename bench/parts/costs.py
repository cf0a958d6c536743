"""Costs of dlrun alone: loading data, and calling a small op."""

from contest import BENCH, DLRUN
from tables import figure, ratio, row, table

from parts.session import Session, on

LOADING_SHARE = 0.03
OP_MICROSECONDS = {"inside a scope": 1.0, "outside": 2.0}


def two_numbers(session: Session, words: list[str], threads: int) -> list[float | None]:
    output = session.output_of([*DLRUN, *words], threads)
    return [float(word) for word in output.split()] if output else [None, None]


def measure_loading(session: Session) -> None:
    caption = "Seconds in an epoch of ResNet-20 on 50,000 images, from the medians of a few batches."
    table("Loading", caption, "Threads", "Loading", "Steps")
    for threads in session.threads:
        loading, steps = two_numbers(session, [f"{BENCH}/loading.lua"], threads)
        row(threads, figure(loading), figure(steps))
        share = ratio(loading, loading + steps) if loading and steps else None
        session.at_most(f"Loading's share of a ResNet-20 epoch, {on(threads)}", LOADING_SHARE, share, "%")


def measure_op(session: Session) -> None:
    table("An eager op", "x + y of 16 elements, called from Lua, freeing included.", "Where", "Microseconds")
    seconds = two_numbers(session, ["-e", f"print(dofile([==[{BENCH}/eager_op.lua]==])())"], max(session.threads))
    for (place, goal), value in zip(OP_MICROSECONDS.items(), seconds, strict=True):
        row(place, figure(value, 1e6))
        session.at_most(f"A small eager op {place}", goal, ratio(value, 1e-6), " µs")
