"""From launch to a trained and tested okamura on the real scenes, beside the same job in PyTorch."""

import json
import sys
import tempfile
import time
from pathlib import Path

from contest import BENCH, DLRUN, PEER_ALLOCATOR
from tables import figure, least, ratio, row, table

from parts.session import Session, on

GOAL, MOST_ROUNDS, EPOCHS = 4.0, 2, "5"


def launch(session: Session, side: str) -> float | None:
    scenes, threads = str(session.options.scenes), max(session.threads)
    with tempfile.TemporaryDirectory() as out:
        if side == "dlrun":
            flags = ["--data", scenes, "--out", out, "--epochs", EPOCHS, "--fold", "0", "--maps", "none"]
            command, variables = [*DLRUN, f"{BENCH.parent}/scripts/train_cot.lua", *flags], {}
        else:
            command, variables = [sys.executable, f"{BENCH}/train_cot.py", scenes, out, EPOCHS], PEER_ALLOCATOR
        start = time.monotonic()
        if session.output_of(command, threads, variables) is None:
            return None
        seconds = time.monotonic() - start
        summary = json.loads(Path(out, "summary.json").read_text())
    row(side, figure(seconds), summary["patches"]["train_with_mirrors"], figure(summary["test_loss"]))
    return seconds


def measure(session: Session) -> None:
    text = f"From launch to a trained okamura, over PyTorch, {on(max(session.threads))}"
    if not session.options.scenes:
        session.at_least(f"{text}; needs --scenes", GOAL, None)
        return
    caption = f"Fold 0 for {EPOCHS} epochs, on {on(max(session.threads))}."
    table("A whole job", caption, "Program", "Seconds", "Training patches", "Scene MSE")
    rounds = [
        (launch(session, "dlrun"), launch(session, "PyTorch")) for _ in range(min(session.rules.rounds, MOST_ROUNDS))
    ]
    ours, theirs = (least(side) for side in zip(*rounds, strict=True))
    session.at_least(text, GOAL, ratio(theirs, ours))
