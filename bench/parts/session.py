"""What the parts of one run share: its options, its verdicts and the limits of the machine."""

import argparse
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property

from contest import BUILD, CORES, Contestant, Rules, Worker, confined, environment_for, reason_in, take_turns
from forms import LARGE, SMALL, form_of
from tables import Verdicts, figure, ratio, row, table

PEER_SETTINGS = {
    "eager": "",
    "channels last": "channels_last",
    "compile": "compile",
    "compile, channels last": "compile channels_last",
}
PEAK_OPERATIONS = 2**31  # for each thread: some tens of milliseconds
MEMORY_BYTES = 3 * 2**28  # far more than any cache holds


def peer_settings(model: str, compiled: bool = True) -> dict[str, str]:
    unfit = {"channels_last"} if not form_of(model).has_images else set()
    unfit |= set() if compiled else {"compile"}
    return {label: words for label, words in PEER_SETTINGS.items() if not unfit & set(words.split())}


def on(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def built(target: str) -> str:
    """The path of a CMake target's program, brought up to date."""
    done = subprocess.run(["cmake", "--build", BUILD, "--target", target], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{done.stderr}cannot build {target}")
    return str(BUILD / "bin" / target)


@dataclass
class Limits:
    """Operations and bytes a second."""

    peak: float | None
    bandwidth: float | None


class Session(Verdicts):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self.options = options
        self.threads: list[int] = options.threads
        self.models: list[str] = options.models or SMALL + LARGE
        self.rules = Rules(options.rounds, options.turn_seconds, options.model_seconds)
        self.versions: dict[str, None] = {}

    def batch(self, model: str) -> int:
        return int(self.options.batch_size or form_of(model).batch)

    def record(self, contestants: list[Contestant]) -> None:
        self.note_failures(contestants)
        self.versions |= dict.fromkeys(each.worker.version for each in contestants if each.worker.version)

    def output_of(self, command: list[str], threads: int, variables: dict[str, str] | None = None) -> str | None:
        """None if it failed, which is noted."""
        with confined(CORES[:threads]):
            done = subprocess.run(command, env=environment_for(threads, variables), capture_output=True, text=True)
        if done.returncode == 0:
            return done.stdout
        self.failures.append(f"{' '.join(command)}: {reason_in(done.stderr)}")
        return None

    @cached_property
    def limits(self) -> dict[int, Limits]:
        """By the number of threads. The first use prints their table."""
        program, limits = built("bench_machine"), {}
        table("The machine", "The best of many runs.", "Threads", "FMA peak, GFLOP/s", "Memory bandwidth, GB/s")
        for threads in self.threads:
            rates = []
            for kind, amount in (("peak", threads * PEAK_OPERATIONS), ("memory", MEMORY_BYTES)):
                with Worker([program], threads) as worker:
                    contestant = Contestant("the machine", worker, f"{kind} {amount}")
                    take_turns([contestant], Rules(self.rules.rounds, 0.1))
                self.note_failures([contestant])
                rates.append(ratio(amount, contestant.best))
            limits[threads] = Limits(*rates)
            row(threads, *(figure(rate, 1e-9) for rate in rates))
        return limits
