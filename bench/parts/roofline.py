"""Each layer's passes, and square matrix products, as shares of the machine's limits and beside oneDNN."""

import os
import shlex
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from contest import BENCH, BUILD, Contestant, Rules, Worker, take_turns
from tables import figure, least, ratio, row, shown, table

from parts.layers import Layer, layers_of
from parts.session import Session, built, on

SQUARES = (256, 512, 1024, 2048)
SHARE_OF_PEAK, OF_ONEDNN = 0.85, 0.9
LAYER_RULES, SQUARE_RULES = Rules(5, 0.01, 1), Rules(9, 0.05, 4)  # for each pass


def onednn_program(session: Session) -> list[str]:
    """Built against the library in Python's prefix, where conda puts it, or on the compiler's own paths."""
    program, prefix = BUILD / "bin" / "bench_onednn", Path(sys.base_prefix)
    sources = [f"{BENCH}/layers/{name}.c" for name in ("main", "onednn")]
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined"]
    command = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-o", str(program), *sources, *paths, "-ldnnl"]
    return [str(program)] if session.output_of(command, 1) is not None else ["false"]


class Roofline:
    def __init__(self, session: Session, threads: int, ours: Worker, theirs: Worker) -> None:
        self.session, self.threads, self.workers = session, threads, {"dlrun": ours, "oneDNN": theirs}
        self.limits = session.limits[threads]
        self.totals: dict[Layer, tuple[float | None, float | None]] = {}

    def time_pass(self, layer: Layer, name: str, title: str) -> list[float | None]:
        contestants = [Contestant(label, worker, layer.job(name)) for label, worker in self.workers.items()]
        rules = SQUARE_RULES if layer.kind == "matmul" else LAYER_RULES
        take_turns(contestants, replace(rules, rounds=min(rules.rounds, self.session.rules.rounds)))
        self.session.record(contestants)
        ours, theirs = seconds = [contestant.best for contestant in contestants]
        rates = [ratio(layer.operations, value) for value in seconds]
        row(
            title,
            name,
            *(figure(value, 1e6) for value in seconds),
            shown(ratio(theirs, ours), "×"),
            figure(rates[0], 1e-9),
            *(shown(ratio(rate, self.limits.peak), "%") for rate in rates),
            shown(ratio(ratio(layer.traffic, ours), self.limits.bandwidth), "%"),
        )
        return seconds

    def time_layer(self, layer: Layer, uses: int = 1) -> tuple[float | None, float | None]:
        """dlrun's and oneDNN's seconds for all its passes. A layer that several models have is timed once."""
        if layer not in self.totals:
            title = f"{layer}, {uses} times" if uses > 1 else str(layer)
            passes = [self.time_pass(layer, name, title) for name in layer.passes]
            ours, theirs = (None if None in side else sum(side) for side in zip(*passes, strict=True))
            self.totals[layer] = ours, theirs
        return self.totals[layer]

    def judge_layers(self, title: str, layers: list[Layer]) -> None:
        ratios = {layer: ratio(*self.time_layer(layer, uses)[::-1]) for layer, uses in Counter(layers).items()}
        worst = min(ratios, key=lambda layer: ratios[layer] or 0, default=None)
        text = f"Worst layer of {title} over oneDNN, {on(self.threads)}: {worst}"
        self.session.at_least(text, OF_ONEDNN, least(ratios.values()))

    def judge_square(self, size: int) -> None:
        square = Layer("matmul", size, size, size)
        share = ratio(ratio(square.operations, self.time_layer(square)[0]), self.limits.peak)
        self.session.at_least(f"Matrix product of {size}, share of peak, {on(self.threads)}", SHARE_OF_PEAK, share, "%")


def compare(session: Session, title: str, groups: dict[str, list[Layer]], squares: tuple[int, ...]) -> None:
    ours, theirs = [built("bench_layers")], onednn_program(session)
    for threads in session.threads:
        with Worker(ours, threads) as first, Worker(theirs, threads) as second:
            roofline = Roofline(session, threads, first, second)
            times = ("dlrun", "oneDNN", "oneDNN / dlrun")
            shares = ("GFLOP/s", "Of peak", "oneDNN, of peak", "Of bandwidth")
            caption = "Microseconds, the best of many runs. Operations are those of a direct convolution."
            table(f"{title}, {on(threads)}", caption, "Layer", "Pass", *times, *shares)
            for name, layers in groups.items():
                roofline.judge_layers(name, layers)
            for size in squares:
                roofline.judge_square(size)


def measure(session: Session) -> None:
    given = session.options.layer
    groups = {"those given": given} if given else {model: layers_of(session, model) for model in session.models}
    compare(session, "Layers", groups, ())


def measure_products(session: Session) -> None:
    compare(session, "Matrix products", {}, SQUARES)
