"""Workers, and how contestants take turns on them.

A worker is a process that stays alive. It first prints its name and version, and then answers each line "COUNT JOB"
with one line. For a count of 0 it prepares the job, runs it once and prints a word on which all contestants must agree,
such as the number of parameters, or else "failed:" and the reason. For any other it runs the job that many times and
prints the seconds of each run.
"""

import os
import platform
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / "build"
DLRUN = [str(BUILD / "bin" / "dlrun"), "--device=cpu"]
CORES = sorted(os.sched_getaffinity(0))
# By default glibc hands PyTorch's activations back to the system after every step, and the page faults can double its
# time. Its best setting keeps them. dlrun runs with the defaults.
PEER_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(2**31 - 1),
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_TOP_PAD_": str(2**28),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
ANSWER_SECONDS = 1800  # compiling a large model on a slow core takes minutes
MOST_RUNS = 5000  # in a turn
TRIAL_ROUNDS, LEAST_ROUNDS, FAR_BEHIND = 2, 3, 1.25


@contextmanager
def confined(cores: Iterable[int]) -> Iterator[None]:
    """Processes that this thread starts meanwhile may use only these cores."""
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


def environment_for(threads: int, variables: dict[str, str] | None) -> dict[str, str]:
    counts = dict.fromkeys(("DLR_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    # One compile thread means no pool of compiler processes left behind.
    return os.environ | counts | {"TORCHINDUCTOR_COMPILE_THREADS": "1"} | (variables or {})


def reason_in(log: str) -> str:
    errors: list[str] = re.findall(r"^(?:dlrun|[\w.]*Error): .*", log, re.MULTILINE) or log.strip().splitlines()
    return errors[-1] if errors else "ended without a message"


class Worker:
    """By default it has a core for each thread. Once it has failed, `failure` says why and it answers nothing."""

    def __init__(
        self, command: list[str], threads: int, variables: dict[str, str] | None = None, cores: Sequence[int] = ()
    ) -> None:
        self.failure = ""
        self.log = tempfile.TemporaryFile("w+", errors="replace")
        with confined(cores or CORES[:threads]):
            pipe, environment = subprocess.PIPE, environment_for(threads, variables)
            self.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self.log, text=True, env=environment
            )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def version(self) -> str:
        return self.answer()

    def answer(self) -> str:
        assert self.process.stdout
        ready, _, _ = select.select([self.process.stdout], [], [], ANSWER_SECONDS)
        line: str = self.process.stdout.readline().strip() if ready else ""
        if not line:
            self.log.seek(0)
            log = self.log.read()
            print(log, end="", file=sys.stderr)
            self.failure = reason_in(log) if ready else "timed out"
        return line

    def ask(self, line: str) -> str:
        assert self.process.stdin
        if not self.version or self.failure:
            return ""
        try:
            os.write(self.process.stdin.fileno(), f"{line}\n".encode())
        except BrokenPipeError:
            pass  # answer() finds the reason
        return self.answer()

    def wait_until_asleep(self) -> None:
        """Thread pools spin for a while after their last job, which would slow the next contestant."""
        for _ in range(2500):
            try:
                tasks = [path.read_text() for path in Path(f"/proc/{self.process.pid}/task").glob("*/stat")]
            except OSError:
                continue  # a thread ended meanwhile
            if not any(task.rpartition(") ")[2].startswith("R") for task in tasks):
                return
            time.sleep(0.002)
        self.failure = "keeps a core busy while idle"
        self.process.kill()

    def peak_megabytes(self) -> float | None:
        """Resident, of this process without its children."""
        found = re.search(
            r"VmHWM:\s*(\d+)", "" if self.failure else Path(f"/proc/{self.process.pid}/status").read_text()
        )
        return int(found[1]) * 1024 / 1e6 if found else None

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.log.close()


def dlrun_worker(threads: int, cores: Sequence[int] = ()) -> Worker:
    return Worker([*DLRUN, f"{BENCH}/worker.lua"], threads, cores=cores)


def dlrun_ranks(count: int) -> Worker:
    """Ranks of one thread, with a core for each."""
    command = [*DLRUN, "--threads=1", f"-np={count}", "--timeout=7200", f"{BENCH}/worker.lua"]
    return Worker(command, 1, cores=CORES[:count])


def peer_worker(threads: int, *words: str, keeps_memory: bool = True, cores: Sequence[int] = ()) -> Worker:
    variables = PEER_ALLOCATOR if keeps_memory else {}
    return Worker([sys.executable, f"{BENCH}/worker.py", *words], threads, variables, cores)


class Contestant:
    """A job on a worker. Its figures are None if it failed."""

    def __init__(self, label: str, worker: Worker, job: str) -> None:
        self.label, self.worker, self.job = label, worker, job
        self.signature = ""
        self.runs = 1  # in a turn
        self.turns: list[list[float]] = []
        self.dropped = False
        self.failure = ""

    def ask(self, count: int) -> str:
        answer = "" if self.failure else self.worker.ask(f"{count} {self.job}")
        if answer.startswith("failed:"):
            self.failure = answer.removeprefix("failed:").strip()
        elif answer:
            self.worker.wait_until_asleep()
        self.failure = self.failure or self.worker.failure
        return "" if self.failure else answer

    def set_up(self) -> None:
        self.signature = self.ask(0)

    def run(self, count: int) -> list[float]:
        return [float(word) for word in self.ask(count).split()]

    def warm_up(self, turn_seconds: float) -> None:
        """Also settles how many runs make a turn."""
        for _ in range(2):
            seconds = statistics.median(self.run(self.runs) or [turn_seconds])
            self.runs = min(max(round(turn_seconds / seconds), 1), MOST_RUNS)
            if self.runs == 1:
                return

    def take_turn(self) -> None:
        refills = int(self.runs > 2)  # the first of many short runs finds the caches full of another's data
        self.turns.append(self.run(refills + self.runs)[refills:])

    @property
    def seconds(self) -> list[float]:
        return [] if self.failure else [value for turn in self.turns for value in turn]

    @property
    def median(self) -> float | None:
        return statistics.median(self.seconds) if self.seconds else None

    @property
    def best(self) -> float | None:
        return min(self.seconds, default=None)


def set_up(contestants: list[Contestant]) -> None:
    """Workers do so at the same time, since none of it is measured."""

    def on(worker: Worker) -> None:
        for contestant in contestants:
            if contestant.worker is worker:
                contestant.set_up()

    with ThreadPoolExecutor(len(CORES) + 1) as pool:
        list(pool.map(on, dict.fromkeys(contestant.worker for contestant in contestants)))
    if len({contestant.signature for contestant in contestants if not contestant.failure}) > 1:
        sys.exit(f"the contestants' jobs differ: {[(each.label, each.job, each.signature) for each in contestants]}")


def drop_laggards(settings: list[Contestant]) -> None:
    """Of one peer's settings, those that stayed far behind another in every turn so far."""
    medians = {each: [statistics.median(turn) for turn in each.turns] for each in settings if not each.failure}
    for contestant, own in medians.items():
        contestant.dropped = any(
            all(mine > FAR_BEHIND * theirs for mine, theirs in zip(own, other, strict=True))
            for other in medians.values()
        )


@dataclass
class Rules:
    rounds: int
    turn_seconds: float
    most_seconds: float = float("inf")  # for all rounds; LEAST_ROUNDS are run in any case


def take_turns(contestants: list[Contestant], rules: Rules, rivals: Iterable[list[Contestant]] = ()) -> None:
    """So that a change in the machine's speed reaches all alike. Only the best of each list of `rivals` matters."""
    set_up(contestants)
    for contestant in contestants:
        contestant.warm_up(rules.turn_seconds)
    deadline = time.monotonic() + rules.most_seconds
    for number in range(rules.rounds):
        if number >= LEAST_ROUNDS and time.monotonic() > deadline:
            return
        for settings in rivals if number == TRIAL_ROUNDS else ():
            drop_laggards(settings)
        first = number % len(contestants)
        for contestant in contestants[first:] + contestants[:first]:
            if not contestant.dropped:
                contestant.take_turn()


def processor() -> str:
    text = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", text, re.MULTILINE))
    name = fields.pop("model name", platform.machine())
    return f"{name} ({', '.join(f'{key} {value}' for key, value in fields.items())})" if fields else name


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
