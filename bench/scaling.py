"""Times data-parallel training on two one-thread ranks, in dlrun and in PyTorch's DDP over Gloo, as a Markdown table.

The step and the turns are those of bench/run, and every rank has a batch of the same size. Weak-scaling efficiency is
two ranks' samples a second over twice one rank's. Two ranks that train apart show what the machine allows: its cores
share caches and memory. Rates come from whole turns, so steps that wait for the other rank count in full.
"""

import argparse
import statistics
import sys
from contextlib import ExitStack

from contest import (
    CORES,
    Contestant,
    Rules,
    dlrun_ranks,
    dlrun_worker,
    peer_worker,
    positive,
    processor,
    take_turns,
)
from tables import Verdicts, row, spread, table

RANKS = 2
ONE, TOGETHER, APART = "dlrun, one rank", "dlrun, two ranks", "dlrun, two ranks that train apart"
# "tuned" is a static graph, gradients as views of the buckets, and no broadcast of buffers.
PEER_SETTINGS = [
    ["channels_last"],
    ["tuned"],
    ["tuned", "channels_last"],
    ["tuned", "channels_last", "pinned"],
    ["tuned", "channels_last", "compile"],
]


def measure(model: str, options: argparse.Namespace) -> list[Contestant]:
    job, cores = f"{model} {options.batch_size}", CORES[:RANKS]
    contestants = [
        Contestant(ONE, dlrun_worker(1, cores), job),
        Contestant(TOGETHER, dlrun_ranks(RANKS), job),
        Contestant(APART, dlrun_ranks(RANKS), f"{job} apart"),
    ]
    for words in PEER_SETTINGS:
        label = f"PyTorch DDP, {', '.join(words).replace('_', ' ')}"
        contestants.append(Contestant(label, peer_worker(1, "ddp", *words, cores=cores), " ".join([job, *words])))
    with ExitStack() as stack:
        for contestant in contestants:
            stack.enter_context(contestant.worker)
        take_turns(contestants, Rules(options.rounds, options.turn_seconds))
    return contestants


def rates(contestant: Contestant, batch: int) -> list[float]:
    """Samples a second over all ranks, in each turn."""
    samples = batch * (1 if contestant.label == ONE else RANKS)
    return [] if contestant.failure else [samples / statistics.mean(turn) for turn in contestant.turns]


def column(contestants: list[Contestant], batch: int) -> dict[str, str]:
    cells = {each.label: spread(rates(each, batch)) for each in contestants}
    medians = {each.label: statistics.median(rates(each, batch)) for each in contestants if not each.failure}
    peers = [rate for label, rate in medians.items() if label.startswith("PyTorch")]
    if not peers or not {ONE, TOGETHER, APART} <= medians.keys():
        return cells
    bound = "" if len(peers) == len(PEER_SETTINGS) else "at most "
    return cells | {
        "Weak-scaling efficiency": f"{medians[TOGETHER] / (RANKS * medians[ONE]):.1%}",
        "The same of ranks that train apart": f"{medians[APART] / (RANKS * medians[ONE]):.1%}",
        "dlrun / best PyTorch DDP": f"{bound}{medians[TOGETHER] / max(peers):.2f}×",
    }


def report(results: dict[str, list[Contestant]], options: argparse.Namespace) -> bool:
    everyone = [each for contestants in results.values() for each in contestants]
    versions = dict.fromkeys(each.worker.version for each in everyone if each.worker.version)
    caption = f"Samples a second at batch {options.batch_size} a rank: median (quartiles) of {options.rounds} rounds."
    table("Two ranks", f"{processor()}; {', '.join(versions)}.\n{caption}", "", *results)
    columns = [column(contestants, options.batch_size) for contestants in results.values()]
    for label in dict.fromkeys(label for cells in columns for label in cells):
        row(label, *(cells.get(label, "unknown") for cells in columns))
    verdicts = Verdicts()
    verdicts.note_failures(everyone)
    return verdicts.conclude("")


def main() -> int:
    description = "Times training on two ranks beside PyTorch's DistributedDataParallel."
    parser = argparse.ArgumentParser("bench/run scaling", description=description)
    add = parser.add_argument
    add("models", nargs="*", default=["okamura", "cloudunet"], help="default: okamura cloudunet")
    add("--batch-size", "--batch_size", type=positive, default=128, help="default: 128")
    add("--rounds", type=positive, default=7, help="turns for each contestant (default: 7)")
    add("--turn-seconds", "--turn_seconds", type=float, default=0.5, help="the length of a turn (default: 0.5)")
    options = parser.parse_args()
    if len(CORES) < RANKS:
        parser.error(f"this needs {RANKS} cores")
    return int(not report({model: measure(model, options) for model in options.models}, options))


if __name__ == "__main__":
    sys.exit(main())
