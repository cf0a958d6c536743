"""A round of FedAvg beside a plain PyTorch loop and Flower's simulation, and its memory with many clients."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from contest import BENCH, CORES, PEER_ALLOCATOR, Contestant, Worker, dlrun_ranks, dlrun_worker, take_turns
from tables import figure, least, ratio, row, shown, spread, table

from parts.memory import peak
from parts.session import Session, on, peer_settings

CLIENTS, MANY_CLIENTS, PER_ROUND, EPOCHS, BATCH = 100, 10_000, 10, 5, 32
GOALS = {"a plain PyTorch loop": 3.0, "Flower's simulation": 5.0}
MEMORY_ROUNDS, MEMORY_GOAL = 2, 1.02
ENDING_SECONDS = 30


def job_of(session: Session, clients: int) -> str:
    samples = session.options.client_samples
    return (
        f"federated {clients} {PER_ROUND} {samples} {EPOCHS} {session.options.batch_size or BATCH} {CLIENTS * samples}"
    )


@contextmanager
def flower_worker(threads: int) -> Iterator[Worker]:
    """It has an actor of one thread on each core, and is given time to end Ray's processes."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        command = [sys.executable, f"{BENCH}/flower_peer.py", str(CLIENTS), str(threads), folder]
        with Worker(command, 1, PEER_ALLOCATOR, CORES[:threads]) as worker:
            try:
                yield worker
            finally:
                with suppress(subprocess.TimeoutExpired):
                    worker.process.communicate(timeout=ENDING_SECONDS)


def measure_speed(session: Session, threads: int) -> None:
    job, settings = job_of(session, CLIENTS), peer_settings("lenet5", compiled=False)
    with (
        dlrun_worker(threads) as own,
        dlrun_ranks(threads) as ranks,
        Worker([sys.executable, f"{BENCH}/federated_peer.py"], threads, PEER_ALLOCATOR) as plain,
        flower_worker(threads) as flower,
    ):
        ours = [Contestant("dlrun", own, job)]
        if threads > 1:
            ours.append(Contestant(f"dlrun -np {threads}", ranks, job))
        peers = [
            [Contestant(f"{name}, {label}", worker, f"{job} {words}") for label, words in settings.items()]
            for name, worker in zip(GOALS, (plain, flower), strict=True)
        ]
        contestants = [*ours, *peers[0], *peers[1]]
        take_turns(contestants, session.rules, peers)
        session.record(contestants)
    best = least(each.median for each in ours)
    for each in contestants:
        row(each.label, threads, spread(each.seconds), shown(ratio(each.median, best), "×"))
    for (name, goal), rivals in zip(GOALS.items(), peers, strict=True):
        lead = ratio(least(each.median for each in rivals), best)
        session.at_least(f"A federated round over {name}, {on(threads)}", goal, lead)


def measure_memory(session: Session) -> None:
    table("Memory by clients", "Peak resident megabytes of dlrun, with the same data.", "Clients", "Megabytes")
    peaks = []
    for clients in (CLIENTS, MANY_CLIENTS):
        peaks.append(peak(session, Contestant("dlrun", dlrun_worker(1), job_of(session, clients)), MEMORY_ROUNDS))
        row(f"{clients:,}", figure(peaks[-1]))
    session.at_most(f"Peak memory of {MANY_CLIENTS:,} clients over {CLIENTS}", MEMORY_GOAL, ratio(peaks[1], peaks[0]))


def measure(session: Session) -> None:
    caption = (
        f"LeNet-5 on {PER_ROUND} of {CLIENTS} clients, each for {EPOCHS} epochs of {session.options.client_samples} "
        "images. The median and the quartiles."
    )
    table("A federated round", caption, "Program", "Threads", "Seconds", "Over dlrun's best")
    for threads in session.threads:
        measure_speed(session, threads)
    measure_memory(session)
