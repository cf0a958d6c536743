"""The command line of bench/run. docs/benchmarks.md describes the method."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from contest import CORES, DLRUN, positive, processor
from parts import costs, federated, inference, job, memory, roofline, steps
from parts.layers import layer
from parts.session import Session

PARTS = {
    "steps": steps.measure,
    "roofline": roofline.measure,
    "products": roofline.measure_products,
    "inference": inference.measure,
    "job": job.measure,
    "loading": costs.measure_loading,
    "op": costs.measure_op,
    "memory": memory.measure,
    "federated": federated.measure,
}
ON_REQUEST = {"compile": steps.fill_cache}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/run", description="Measures dlrun's targets of speed and memory.")
    add, parts = parser.add_argument, PARTS | ON_REQUEST
    add("names", nargs="*", metavar="NAME", help=f"models of dl.models, and parts: {', '.join(parts)}")
    add("--threads", type=positive, nargs="+", default=[1, 2][: len(CORES)], help="default: 1 2")
    add("--batch-size", "--batch_size", type=positive, help="default: the model's own")
    add("--rounds", type=positive, default=9, help="turns for each contestant (default: 9)")
    add("--turn-seconds", "--turn_seconds", type=float, default=0.15, help="a turn of training steps (default: 0.15)")
    add("--model-seconds", "--model_seconds", type=float, default=30, help="ends a model's rounds (default: 30)")
    add("--client-samples", "--client_samples", type=positive, default=600, help="for federated (default: 600)")
    add("--scenes", type=Path, metavar="DIR", help="the real cloud scenes, for the job")
    add("--layer", type=layer, action="append", help="for the roofline, as conv,inputs=8,outputs=16,size=9,window=3")
    options = parser.parse_intermixed_args()
    options.threads = sorted(set(options.threads))
    if options.threads[-1] > len(CORES):
        parser.error(f"--threads: this process may use only {len(CORES)} cores")
    if options.scenes and not options.scenes.is_dir():
        parser.error(f"--scenes: {options.scenes} is not a folder")

    listing = [*DLRUN, "-e", 'print(unpack(require("dl").models.names))']
    models = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()
    models.append("char_transformer")  # from examples/
    for name in options.names:
        if name not in models and name not in parts:
            parser.error(f"'{name}' is neither a part ({', '.join(parts)}) nor a model ({', '.join(models)})")
    options.models = [name for name in options.names if name in models]
    usual = ["roofline"] if options.layer else ["steps"] if options.models else PARTS
    options.parts = {name: parts[name] for name in [name for name in options.names if name in parts] or usual}
    return options


def main() -> int:
    session = Session(parse())
    print(f"# dlrun on {processor()}")
    for name, measure in session.options.parts.items():
        start = time.monotonic()
        measure(session)
        print(f"({name} took {time.monotonic() - start:.0f} s)", file=sys.stderr)
    return int(not session.conclude(f"{'; '.join([processor(), *session.versions])}."))


if __name__ == "__main__":
    sys.exit(main())
