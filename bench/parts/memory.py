"""The peak resident memory of a process that trains, and whether dlrun's replayed steps allocate."""

from concurrent.futures import ThreadPoolExecutor

from contest import CORES, Contestant, dlrun_worker, peer_worker
from forms import SMALL
from tables import figure, least, ratio, row, shown, table

from parts.session import PEER_SETTINGS, Session, peer_settings

SHARE = 0.5
SMALL_STEPS, LARGE_STEPS = 30, 2  # after the first


def peak(session: Session, contestant: Contestant, steps: int) -> float | None:
    with contestant.worker as worker:
        contestant.set_up()
        contestant.turns.append(contestant.run(steps))
        session.record([contestant])
        return None if contestant.failure else worker.peak_megabytes()


def measure(session: Session) -> None:
    caption = "Peak resident megabytes of a process that trains; PyTorch has one thread and the default allocator."
    peers = (f"PyTorch {label}" for label in PEER_SETTINGS)
    table("Memory", caption, "Model", "dlrun", *peers, "dlrun / least PyTorch", "Allocations in a replay")
    for model in session.models:
        measure_model(session, model)


def measure_model(session: Session, model: str) -> None:
    job, steps = f"{model} {session.batch(model)}", SMALL_STEPS if model in SMALL else LARGE_STEPS
    # Loading the compiler takes more memory than all the tensors of a small model.
    settings = peer_settings(model, compiled=model not in SMALL)

    def peer_peak(label: str) -> float | None:
        worker = peer_worker(1, keeps_memory=False, cores=CORES)
        return peak(session, Contestant(label, worker, f"{job} {settings[label]}"), steps)

    with ThreadPoolExecutor(min(len(CORES), len(settings))) as pool:
        peers = dict(zip(settings, pool.map(peer_peak, settings), strict=True))
    contestant = Contestant("dlrun", dlrun_worker(max(session.threads)), f"{job} allocations")
    ours = peak(session, contestant, steps + 1)
    # The first replay finds the last step's results still alive.
    allocations = max(contestant.seconds[1:], default=None)
    share = ratio(ours, least(peers.values()))
    cells = (figure(peers[label]) if label in peers else "" for label in PEER_SETTINGS)
    row(model, figure(ours), *cells, shown(share, "%"), shown(allocations, ""))
    session.at_most(f"Peak memory of {model}, share of PyTorch's least", SHARE, share, "%")
    session.at_most(f"Allocations in a replayed step of {model}", 0, allocations, "")
