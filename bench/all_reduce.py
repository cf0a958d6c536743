"""Times a float32 all-reduce within one host in dlrun, Open MPI and PyTorch's Gloo, and prints a Markdown table.

Run it with a Python that has PyTorch, after ./run has built dlrun; it also needs Open MPI's mpicc and mpirun.

The time that a cache line takes between two cores depends on which they are, and on a virtual machine it changes from
second to second. So dlrun and Open MPI take turns in the very same processes, once for each of Open MPI's settings, and
each size shows the setting that did best against dlrun. Gloo has processes of its own, in each round.

A worker takes a number of turns and then pairs of bytes and calls. For each pair it checks a sum, and prints "dlrun" or
"peer", the bytes, and the seconds a call in each turn.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from contest import PEER_ALLOCATOR, processor

WORKERS = Path(__file__).resolve().parent / "all_reduce_workers"
SIZES = [4**power for power in range(1, 14)]
ALGORITHMS = {"its own choice": 0, "recursive doubling": 3, "ring": 4, "segmented ring": 5, "Rabenseifner": 6}
COPIES = {"": "cma", ", two copies": "none"}
TURNS = 5


@dataclass
class Setting:
    name: str
    command: list[str]
    variables: dict[str, str]
    most_calls: int  # in a turn
    seconds: defaultdict[tuple[str, int], list[float]] = field(default_factory=lambda: defaultdict(list))

    def take_round(self, sizes: list[int]) -> None:
        words = [number for size in sizes for number in (size, max(1, min(self.most_calls, 2**24 // size)))]
        with tempfile.TemporaryDirectory() as folder:
            variables = {**os.environ, **PEER_ALLOCATOR, **self.variables, "MEETING_FILE": f"{folder}/meeting"}
            output = output_of([*self.command, *map(str, [TURNS, *words])], variables)
        for line in output.splitlines():
            if line.startswith(("dlrun ", "peer ")):
                who, size, *turns = line.split()
                self.seconds[who, int(size)] += map(float, turns)

    def microseconds(self, who: str, size: int) -> float:
        return 1e6 * statistics.median(self.seconds[who, size])

    def ratio(self, size: int) -> float:
        pairs = zip(self.seconds["peer", size], self.seconds["dlrun", size], strict=True)
        return statistics.median(theirs / ours for theirs, ours in pairs)


def output_of(command: list[str], variables: dict[str, str] | None = None) -> str:
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=1800, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command[:12])} ... failed:\n{result.stderr}")
    return result.stdout


def mpirun(options: argparse.Namespace, binding: str, *command: str) -> list[str]:
    return ["mpirun", "--allow-run-as-root", "-np", str(options.ranks), "--bind-to", binding, *command]


def open_mpi_settings(options: argparse.Namespace, folder: str) -> list[Setting]:
    library = f"{folder}/open_mpi.so"
    output_of(["mpicc", "-O2", "-shared", "-fPIC", str(WORKERS / "open_mpi.c"), "-o", library])
    command = mpirun(options, "core", options.dlrun, "--device", "cpu", str(WORKERS / "worker.lua"))
    settings = []
    for name, algorithm in ALGORITHMS.items():
        for suffix, mechanism in COPIES.items():
            variables = {
                "PEER_LIBRARY": library,
                "OMPI_MCA_btl": "self,vader",
                "OMPI_MCA_pml": "ob1",
                "OMPI_MCA_btl_vader_single_copy_mechanism": mechanism,
                "OMPI_MCA_coll_tuned_use_dynamic_rules": str(int(algorithm > 0)),
                "OMPI_MCA_coll_tuned_allreduce_algorithm": str(algorithm),
            }
            settings.append(Setting(name + suffix, command, variables, 5000))
    return settings


def gloo_settings(options: argparse.Namespace) -> list[Setting]:
    worker = [sys.executable, str(WORKERS / "worker.py")]
    return [
        Setting(name, mpirun(options, binding, *worker), {"GLOO_SOCKET_IFNAME": "lo"}, 20)
        for name, binding in {"bound": "core", "unbound": "none"}.items()
    ]


def size_text(size: int) -> str:
    unit = min(2, (size.bit_length() - 1) // 10)
    return f"{size / 1024**unit:g} {('B', 'KiB', 'MiB')[unit]}"


def report(open_mpi: list[Setting], gloo: list[Setting], options: argparse.Namespace) -> bool:
    versions = [output_of([program, "--version"]).splitlines()[0] for program in (options.dlrun, "mpirun")]
    if gloo:
        versions.append(f"PyTorch {version('torch')}")
    print(f"{processor()}; {', '.join(versions)}.")
    print(f"Microseconds an all-reduce of {options.ranks} ranks: medians of {options.rounds * TURNS} turns.\n")
    print("| Size | dlrun | Open MPI (best setting) | Ratio, turn by turn |" + " Gloo | Ratio |" * bool(gloo))
    print("| ---: " * (6 if gloo else 4) + "|")
    wins = True
    for size in options.sizes:
        ratio, index = min((setting.ratio(size), index) for index, setting in enumerate(open_mpi))
        best = open_mpi[index]
        ours, theirs = best.microseconds("dlrun", size), best.microseconds("peer", size)
        row = f"| {size_text(size)} | {ours:,.2f} | {theirs:,.2f} ({best.name}) | {ratio:.2f} |"
        if gloo:
            theirs = min(setting.microseconds("peer", size) for setting in gloo)
            row += f" {theirs:,.0f} | {theirs / ours:,.1f} |"
            ratio = min(ratio, theirs / ours)
        wins = wins and ratio > 1
        print(row)
    print(f"\ndlrun is {'faster' if wins else 'NOT faster'} at every size.")
    return wins


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="in bytes, multiples of 4")
    parser.add_argument("--no-gloo", action="store_true", help="needs no PyTorch")
    parser.add_argument("--dlrun", default=str(WORKERS.parents[1] / "build" / "bin" / "dlrun"))
    options = parser.parse_args()
    if options.rounds < 1 or any(size < 4 or size % 4 for size in options.sizes):
        parser.error("expected at least one round, and sizes that are multiples of 4")
    with tempfile.TemporaryDirectory() as folder:
        open_mpi, gloo = open_mpi_settings(options, folder), [] if options.no_gloo else gloo_settings(options)
        for _ in range(options.rounds):
            for setting in open_mpi + gloo:
                setting.take_round(options.sizes)
    return int(not report(open_mpi, gloo, options))


if __name__ == "__main__":
    sys.exit(main())
