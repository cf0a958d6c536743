"""Runs the commands of bench/gpu-check against its deadline, and keeps the report on disk after each."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from gpu.host import ROOT

SHOWN_LINES = 80


@dataclass
class Outcome:
    name: str
    verdict: str  # passed, FAILED or NOT RUN; or skipped, in a rehearsal
    seconds: float = 0
    output: str = ""
    shown: bool = False  # whether the output belongs in the report even after a pass


class Report:
    def __init__(self, folder: Path, seconds: float, heading: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self.log = folder / "report.md", folder / "log.txt"
        self.log.write_text("")
        self.deadline = time.monotonic() + seconds
        self.heading = heading
        self.outcomes: list[Outcome] = []
        self.lock = threading.Lock()

    def add(self, outcome: Outcome) -> bool:
        with self.lock:
            self.outcomes.append(outcome)
            print(f"{outcome.verdict:8} {outcome.seconds:4.0f} s  {outcome.name}", flush=True)
            with self.log.open("a") as log:
                log.write(f"==== {outcome.name}: {outcome.verdict}\n{outcome.output}\n")
            self.path.write_text(self.text())
        return outcome.verdict == "passed"

    def run(
        self, name: str, command: list[str], limit: float, variables: dict[str, str] | None = None, shown: bool = False
    ) -> bool:
        start = time.monotonic()
        limit = min(limit, self.deadline - start)
        if limit < 2:
            return self.add(Outcome(name, "NOT RUN", output="no time was left; see --minutes and --only"))
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            ending = wait_for(command, os.environ | (variables or {}), output.fileno(), limit)
            output.seek(0)
            text = output.read().strip() + (f"\n{ending}" if ending else "")
        return self.add(Outcome(name, "FAILED" if ending else "passed", time.monotonic() - start, text, shown))

    def passed(self) -> bool:
        return all(outcome.verdict in ("passed", "skipped") for outcome in self.outcomes)

    def text(self) -> str:
        lines = [self.heading, "", "| Check | Verdict | Seconds |", "| --- | --- | ---: |"]
        lines += [f"| {each.name} | {each.verdict} | {each.seconds:.0f} |" for each in self.outcomes]
        for each in self.outcomes:
            if each.output and (each.shown or each.verdict != "passed"):
                lines += ["", f"## {each.name}", "```", *each.output.splitlines()[-SHOWN_LINES:], "```"]
        return "\n".join(lines) + "\n"


def wait_for(command: list[str], environment: dict[str, str], output: int, limit: float) -> str:
    """Returns how the command failed, or nothing."""
    try:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    except OSError as error:
        return f"cannot start {command[0]}: {error.strerror}"
    try:
        status = process.wait(limit)
        return f"ended with status {status}" if status else ""
    except subprocess.TimeoutExpired:
        return f"stopped after {limit:.0f} s"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
