"""Whole training steps beside PyTorch's settings, on each number of threads, and with more threads than cores."""

from contextlib import ExitStack

from contest import CORES, Contestant, dlrun_worker, peer_worker, set_up, take_turns
from forms import LARGE, SMALL
from tables import figure, least, ratio, row, shown, spread, table

from parts.layers import layers_of
from parts.session import PEER_SETTINGS, Session, on, peer_settings

GOALS = {"okamura": 3.5, "stock_lstm": 2.5, "lenet5": 3.0} | dict.fromkeys(LARGE, 1.5)
OTHERS, GOAL_OF_OTHERS = ["vgg11", "resnet18"], 1.3
TWO_THREADS, CROWDED = 1.8, 1.3
THREADS_PER_CORE = (2, 4)


class Race:
    """The workers serve all models, since PyTorch takes seconds to start."""

    def __init__(self, session: Session, stack: ExitStack) -> None:
        self.session, self.cores = session, max(session.threads)
        self.models = session.options.models or SMALL + LARGE + OTHERS
        self.peers = {threads: stack.enter_context(peer_worker(threads)) for threads in session.threads}
        self.thread_rows: list[list[str]] = []

    def job(self, model: str) -> str:
        return f"{model} {self.session.batch(model)}"

    def rivals(self, model: str, threads: int) -> list[Contestant]:
        return [
            Contestant(label, self.peers[threads], f"{self.job(model)} {words}")
            for label, words in peer_settings(model).items()
        ]

    def run(self, model: str) -> None:
        session = self.session
        crowds = [self.cores * factor for factor in THREADS_PER_CORE if model in GOALS]
        rivals = {threads: self.rivals(model, threads) for threads in session.threads}
        with ExitStack() as stack:
            ours = {}
            for threads in session.threads + crowds:
                worker = stack.enter_context(dlrun_worker(threads, CORES[: min(threads, self.cores)]))
                ours[threads] = Contestant(f"dlrun, {on(threads)}", worker, self.job(model))
            everyone = [each for threads in ours for each in [ours[threads], *rivals.get(threads, [])]]
            take_turns(everyone, session.rules, rivals.values())
        session.record(everyone)
        for threads, settings in rivals.items():
            self.report_step(model, threads, ours[threads], settings)
        if crowds:
            self.report_threads(model, {threads: each.median for threads, each in ours.items()}, crowds)

    def report_step(self, model: str, threads: int, ours: Contestant, settings: list[Contestant]) -> None:
        layers, limits = layers_of(self.session, model), self.session.limits[threads]
        operations = sum(layer.operations * len(layer.passes) for layer in layers)
        traffic = sum(layer.traffic * len(layer.passes) for layer in layers)
        gain = ratio(least(each.median for each in settings if not each.dropped), ours.median)
        cells = {each.label: spread(each.seconds, 1e3) + "*" * each.dropped for each in settings}
        row(
            model,
            self.session.batch(model),
            threads,
            len(ours.turns),
            spread(ours.seconds, 1e3),
            *(cells.get(label, "") for label in PEER_SETTINGS),
            shown(gain, "×"),
            figure(operations, 1e-9),
            shown(ratio(ratio(operations, ours.median), limits.peak), "%"),
            shown(ratio(ratio(traffic, ours.median), limits.bandwidth), "%"),
        )
        text = f"Step of {model} over PyTorch's best, {on(threads)}"
        self.session.at_least(text, GOALS.get(model, GOAL_OF_OTHERS), gain)

    def report_threads(self, model: str, medians: dict[int, float | None], crowds: list[int]) -> None:
        if model in LARGE and {1, 2} <= set(self.session.threads):
            self.session.at_least(f"Two threads over one, {model}", TWO_THREADS, ratio(medians[1], medians[2]))
        slowdown = ratio(1, least(ratio(medians[self.cores], medians[threads]) for threads in crowds))
        self.session.at_most(f"Slowdown with more threads than cores, {model}", CROWDED, slowdown)
        self.thread_rows.append([model, *(figure(median, 1e3) for median in medians.values())])


def measure(session: Session) -> None:
    assert session.limits  # their table comes first
    caption = "Milliseconds a step: median (quartiles). A setting with * was over 25% behind another, and left early."
    peers = (f"PyTorch {label}" for label in PEER_SETTINGS)
    results = ("Best PyTorch / dlrun", "GFLOP", "Of peak", "Of bandwidth")
    table("Training steps", caption, "Model", "Batch", "Threads", "Rounds", "dlrun", *peers, *results)
    with ExitStack() as stack:
        race = Race(session, stack)
        for model in race.models:
            race.run(model)
    if race.thread_rows:
        heads = (on(threads) for threads in session.threads + [race.cores * factor for factor in THREADS_PER_CORE])
        table("Threads", f"dlrun's median milliseconds in the same rounds; cores: {race.cores}.", "Model", *heads)
        for cells in race.thread_rows:
            row(*cells)


def fill_cache(session: Session) -> None:
    """Only compiles PyTorch's steps, which a busy machine may do ahead of a quiet run."""
    with ExitStack() as stack:
        race = Race(session, stack)
        for model in race.models:
            rivals = [each for threads in session.threads for each in race.rivals(model, threads)]
            compiled = [each for each in rivals if "compile" in each.label]
            set_up(compiled)
            session.record(compiled)
            print(f"Compiled {model}.", flush=True)
