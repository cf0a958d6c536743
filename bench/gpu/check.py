"""The stages of bench/gpu-check. A failure does not stop the later ones, so one visit to a GPU shows every fault."""

import argparse
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from contest import processor
from forms import LARGE, SMALL

from gpu import host
from gpu.report import Outcome, Report

BUILD = host.ROOT / "build-gpu"
HERE = host.ROOT / "bench" / "gpu"
TABLE = ["spec/busted.lua", "spec/pytorch/conformance_spec.lua"]
OTHER_MODELS = ["encoderdecoder", "dncnn", "dncnn_mod"]
CORES = len(os.sched_getaffinity(0))


class Stages:
    def __init__(self, report: Report, rehearse: bool) -> None:
        self.report, self.rehearse = report, rehearse
        self.wrapper = [str(BUILD / "spec" / "with-doubles")] if rehearse else []
        self.dlrun = [*self.wrapper, str(BUILD / "bin" / "dlrun")]
        self.on_gpu = [*self.dlrun, "--device", "cuda", "--threads", str(min(CORES, 4))]
        self.race = [sys.executable, str(HERE / "speed.py"), self.dlrun[-1], *["--rehearse"] * rehearse]
        self.slack = 5 if rehearse else 1
        self.waiting: list[Callable[[], bool]] = []

    def later(
        self, name: str, command: list[str], limit: float, variables: dict[str, str], shown: bool = False
    ) -> None:
        self.waiting.append(partial(self.report.run, name, command, limit * self.slack, variables, shown))

    def run_waiting(self) -> None:
        """These are limited by the host and not by the GPU, which they can share."""
        with ThreadPoolExecutor(min(max(CORES // 2, 2), 6)) as pool:
            list(pool.map(lambda job: job(), self.waiting))
        self.waiting = []

    def build(self) -> bool:
        making = ["cmake", "--build", str(BUILD), "--parallel", str(CORES)]
        return (
            self.report.run("configure", host.configuration(BUILD, self.rehearse), 60 * self.slack)
            and self.report.run("build the plug-in", [*making, "--target", "dlrun_cuda"], 240 * self.slack)
            and self.report.run("build the rest", making, 240 * self.slack)
        )

    def self_check(self) -> None:
        self.report.run("dlrun --check-build", [*self.dlrun, "--check-build"], 90 * self.slack, shown=True)

    def table(self) -> None:
        for way in ("libraries", "each", "own"):
            self.later(f"PyTorch's table, products by {way}", [*self.on_gpu, *TABLE], 200, {"DLR_CUDA_PRODUCTS": way})

    def specs(self) -> None:
        self.later("kernels, at random", [*self.wrapper, str(BUILD / "spec" / "cuda_kernels_spec")], 150, {})
        for name in ("replay", "api", "training"):
            self.later(f"spec/cuda/{name}_spec.lua", [*self.dlrun, TABLE[0], f"spec/cuda/{name}_spec.lua"], 90, {})

    def training(self) -> None:
        size = ["2", "4"] if self.rehearse else ["32", "12"]
        for model in SMALL + LARGE + ([] if self.rehearse else OTHER_MODELS):
            self.later(f"train {model}", [*self.on_gpu, str(HERE / "train.lua"), model, *size], 120, {}, shown=True)
        script = ["scripts/train_cot.lua", "--fold", "0", "--epochs", "1", "--maps", "none"]
        self.later(
            "train_cot.lua", [*self.on_gpu, *script, "--out", str(BUILD / f"run-{os.getpid()}")], 90, {}, shown=True
        )

    def sanitizer(self) -> None:
        program = host.toolkit_program("compute-sanitizer")
        if not program or self.rehearse:
            verdict = "skipped" if self.rehearse else "NOT RUN"
            self.report.add(Outcome("compute-sanitizer", verdict, output="it needs a GPU and the toolkit's program"))
            return
        # The engine tries what may fail, such as allocations and cuDNN's engines, and checks each result itself.
        common = [program, "--error-exitcode", "3", "--print-limit", "10", "--report-api-errors", "no"]
        check = [*self.on_gpu, "-e", 'local n = require("dl.native"); n.run(n.C.dlr_check_device, "cuda")']
        own = {"DLR_CUDA_UNCACHED": "1", "DLR_CUDA_PRODUCTS": "own"}
        for tool in ("racecheck", "synccheck", "initcheck"):
            self.later(f"{tool}, our kernels", [*common, "--tool", tool, *check], 120, own)
        self.later("memcheck, with the libraries", [*common, *check], 120, {"DLR_CUDA_UNCACHED": "1"})
        self.later("memcheck, PyTorch's table", [*common, *self.on_gpu, *TABLE], 240, own)

    def compile_peer(self) -> None:
        """Needs nothing of ours, so it runs during the build."""
        self.report.run("fill torch.compile's cache", [*self.race, "--compile"], 180 * self.slack)

    def speed(self) -> None:
        self.report.run("speed beside PyTorch", [*self.wrapper, *self.race], 240 * self.slack, shown=True)

    def nccl(self) -> None:
        count = 2 if self.rehearse else len(host.gpus())
        variables = {"DLR_TRANSPORTS_FOR_ONE_RANK": "1", **({"DLR_DOUBLE_GPUS": "2"} if self.rehearse else {})}
        for title, ranks, route in (
            (f"NCCL on {count} GPU{'s' * (count > 1)}", count, "nccl"),
            ("ranks that share a GPU", count + 1, "host"),
        ):
            command = [*self.dlrun, "-np", str(ranks), "--timeout", "40", "--device", "cuda", str(HERE / "nccl.lua")]
            self.report.run(title, [*command, route], 60 * self.slack, variables, shown=True)


def heading(rehearse: bool) -> str:
    cards = "; ".join(
        f"{name} ({capability}, driver {driver}, {size})" for name, capability, driver, size in host.gpus()
    )
    commit = host.output_of("git", "-C", str(host.ROOT), "describe", "--always", "--dirty")
    what = "A rehearsal on the test doubles: no GPU ran, and the times mean nothing" if rehearse else cards
    return f"# GPU check{' of ' + commit if commit else ''}\n\n{what}. Host: {CORES} cores of {processor()}."


def main() -> int:
    # What is timed runs alone, and early, in case time runs out.
    alone, together = ["self-check", "speed", "nccl"], ["sanitizer", "table", "specs", "training"]
    parser = argparse.ArgumentParser("bench/gpu-check", description="Builds, tests and times the CUDA back end.")
    parser.add_argument("--pack", action="store_true", help="alone: make the kit for a host without our dependencies")
    parser.add_argument("--out", type=Path, default=BUILD / "report", help="for report.md and log.txt")
    parser.add_argument("--only", nargs="+", choices=alone + together, help="stages to run after the build")
    parser.add_argument("--minutes", type=float, help="the time to end within (default: 9.5)")
    parser.add_argument("--rehearse", action="store_true", help="without a GPU: on the test doubles, in small sizes")
    options = parser.parse_args()
    if not options.rehearse and not host.gpus():
        parser.error("nvidia-smi shows no GPU here; --rehearse needs none")

    minutes = options.minutes or (60 if options.rehearse else 9.5)
    report = Report(options.out, 60 * minutes, heading(options.rehearse))
    stages = Stages(report, options.rehearse)
    os.environ["DLR_SELF_CHECK"] = "off"  # it has its own stage, and its failure should not hide the others' results
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(BUILD / "inductor"))
    with ThreadPoolExecutor(1) as pool:
        if not options.only or "speed" in options.only:
            pool.submit(stages.compile_peer)
        built = stages.build()
    if built:
        for name in alone + together:
            if not options.only or name in options.only:
                getattr(stages, name.replace("-", "_"))()
        stages.run_waiting()
    print(f"\n{report.text()}\nThe GPU check {'passed' if report.passed() else 'FAILED'}; see {report.path}")
    return int(not report.passed())


if __name__ == "__main__":
    sys.exit(main())
