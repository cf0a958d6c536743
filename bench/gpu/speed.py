"""Times whole training steps on a GPU, beside PyTorch eager, with CUDA graphs, and with torch.compile inside them.

A step is as in bench/run, but the loss is read once a turn. Each contestant is a process that stays alive, and they
take turns. A worker first prints its version. Then it answers a line "MODEL BATCH PRECISION" by setting that up and
printing its parameter count, "memory" with the peak megabytes of its tensors, and a number by running that many steps
and printing the seconds that each took on average.
"""

import argparse
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contest import CORES, Worker
from forms import LARGE, SMALL, form_of
from tables import Verdicts, figure, least, ratio, row, shown, table

from gpu.host import used_megabytes

HERE = Path(__file__).resolve().parent
PEERS = {
    f"{kind}{', channels last' * last}": words + ["channels_last"] * last
    for kind, words in {"eager": [], "graphs": ["graphs"], "compile, graphs": ["compile", "graphs"]}.items()
    for last in (False, True)
}
OVER_BEST, SMALL_OVER_EAGER, OKAMURA_OVER_GRAPHS = 1.2, 5.0, 1.5
# The targets are for float32. There is time for the other precisions on two models, without torch.compile.
LOWER_PRECISIONS, CLOUD_MODELS = ("tf32", "bfloat16"), ("okamura", "cloudunet")


def ask(worker: Worker, line: object) -> float:
    return float(worker.ask(str(line)) or 0)


class Contest:
    def __init__(self, options: argparse.Namespace) -> None:
        self.dlrun, self.rehearse, self.models = options.dlrun, options.rehearse, options.models
        self.verdicts = Verdicts()

    def peer(self, label: str) -> Worker:
        device = "cpu" if self.rehearse else "cuda"
        return Worker([sys.executable, f"{HERE}/worker.py", device, *PEERS[label]], 1, cores=CORES)

    def peers_for(self, model: str, precision: str) -> list[str]:
        # Compiling the other models for a CPU would add many minutes to a rehearsal.
        compiles = precision == "float32" and (model == "okamura" or not self.rehearse)
        unfit = {"compile": not compiles, "channels_last": not form_of(model).has_images}
        return [label for label, words in PEERS.items() if not any(unfit.get(word) for word in words)]

    def job(self, model: str, precision: str) -> str:
        return f"{model} {2 if self.rehearse else form_of(model).batch} {precision}"

    def fill_cache(self) -> None:
        """A failure here shows again, and counts, when the steps are timed."""

        def compile_one(model: str, label: str) -> None:
            with self.peer(label) as worker:
                ask(worker, self.job(model, "float32"))
                ask(worker, 1)

        with ThreadPoolExecutor(max(len(CORES) // 2, 1)) as pool:
            for model in reversed(self.models):  # the slowest first
                for label in self.peers_for(model, "float32"):
                    if "compile" in label:
                        pool.submit(compile_one, model, label)

    def medians(self, workers: list[Worker], job: str) -> list[float | None]:
        counts = {ask(worker, job) for worker in workers} - {0}
        if len(counts) > 1:
            sys.exit(f"{job}: the parameter counts differ: {counts}")
        warm_up, rounds = (3, 1) if self.rehearse else (10, 9)
        with ThreadPoolExecutor(len(workers)) as pool:  # mostly the host's work: tracing, capturing
            list(pool.map(lambda worker: ask(worker, warm_up), workers))
        steps = [1 if self.rehearse else max(5, round(0.05 / (ask(worker, warm_up) or 1))) for worker in workers]
        seconds: list[list[float]] = [[] for _ in workers]
        for turn in range(rounds * len(workers)):
            index = (turn + turn // len(workers)) % len(workers)
            seconds[index].append(ask(workers[index], steps[index]))
        return [
            None if worker.failure else statistics.median(own) for worker, own in zip(workers, seconds, strict=True)
        ]

    def compare(self, workers: dict[str, Worker], model: str, precision: str) -> None:
        labels = ["dlrun", *self.peers_for(model, precision)]
        medians = self.medians([workers[label] for label in labels], self.job(model, precision))
        seconds = dict(zip(labels, medians, strict=True))
        megabytes = {label: ask(workers[label], "memory") or None for label in labels}
        cells = {label: f"{figure(seconds[label], 1e6)} µs, {megabytes[label] or 0:.0f} MB" for label in labels}

        def gain(kind: str) -> float | None:
            return ratio(least(seconds[label] for label in labels[1:] if label.startswith(kind)), seconds["dlrun"])

        row(
            model,
            precision,
            *(cells.get(label, "") for label in workers),
            shown(gain("eager"), "×"),
            shown(gain(""), "×"),
        )
        if precision != "float32" or self.rehearse:
            return
        self.verdicts.at_least(f"{model} over PyTorch's best", OVER_BEST, gain(""))
        if model in SMALL:
            self.verdicts.at_least(f"{model} over PyTorch eager", SMALL_OVER_EAGER, gain("eager"))
        if model == "okamura":
            self.verdicts.at_least("okamura over PyTorch's graphs", OKAMURA_OVER_GRAPHS, gain("graphs"))
        if model in CLOUD_MODELS:
            peers = least(megabytes[label] for label in labels[1:] if "compile" not in label)
            self.verdicts.at_most(f"{model}'s memory over PyTorch's", 1, ratio(megabytes["dlrun"], peers))

    def run(self) -> bool:
        workers = {"dlrun": Worker([self.dlrun, "--device=cuda", f"{HERE}/worker.lua"], 1, cores=CORES)}
        workers |= {label: self.peer(label) for label in PEERS}
        versions = ", ".join(dict.fromkeys(worker.version for worker in workers.values()))
        caption = f"{versions}. Median microseconds a step, and peak megabytes of tensors and workspaces."
        table("Steps", caption, "Model", "Precision", *workers, "Eager / dlrun", "Best / dlrun")
        for precision in ("float32", *LOWER_PRECISIONS):
            for model in self.models:
                if precision == "float32" or model in CLOUD_MODELS:
                    self.compare(workers, model, precision)
        print()
        for label, worker in workers.items():
            before = used_megabytes()
            worker.close()
            print(f"{label}: its process held {before - used_megabytes():.0f} MB of the GPU")
            self.verdicts.failures += [f"{label}: {worker.failure}"] * bool(worker.failure)
        return self.verdicts.conclude("In float32.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dlrun")
    parser.add_argument("models", nargs="*", default=SMALL + LARGE)
    parser.add_argument("--rehearse", action="store_true", help="PyTorch on the CPU, at batch 2")
    parser.add_argument("--compile", action="store_true", help="only fill torch.compile's cache")
    options = parser.parse_intermixed_args()
    if options.compile:
        Contest(options).fill_cache()
        return 0
    return int(not Contest(options).run())


if __name__ == "__main__":
    sys.exit(main())
