"""Planned inference on one sample, beside PyTorch's eager mode and ONNX Runtime."""

from contest import Contestant, Rules, dlrun_worker, peer_worker, take_turns
from tables import least, ratio, row, shown, spread, table

from parts.session import Session, on, peer_settings

OVER_EAGER = {"okamura": 5.0, "stock_lstm": 5.0}
TURN_SECONDS = 0.03


def measure(session: Session) -> None:
    peers = ("PyTorch eager", "PyTorch channels last", "ONNX Runtime", "Best PyTorch / dlrun", "ONNX Runtime / dlrun")
    table("Inference", "Microseconds at batch 1: median (quartiles).", "Model", "Threads", "dlrun", *peers)
    for threads in session.threads:
        with dlrun_worker(threads) as own, peer_worker(threads) as peer, peer_worker(threads, "onnx") as runtime:
            for model in session.models:
                job, settings = f"{model} 1 infer", peer_settings(model, compiled=False)
                ours, onnx = Contestant("dlrun", own, job), Contestant("ONNX Runtime", runtime, job)
                eager = [Contestant(label, peer, f"{job} {words}") for label, words in settings.items()]
                take_turns([ours, *eager, onnx], Rules(session.rules.rounds, TURN_SECONDS), [eager])
                session.record([ours, *eager, onnx])
                report(session, model, threads, ours, eager, onnx)


def report(
    session: Session, model: str, threads: int, ours: Contestant, eager: list[Contestant], onnx: Contestant
) -> None:
    over_eager = ratio(least(each.median for each in eager if not each.dropped), ours.median)
    over_onnx = ratio(onnx.median, ours.median)
    cells = [spread(each.seconds, 1e6) for each in (ours, *eager)] + [""] * (2 - len(eager))
    row(model, threads, *cells, spread(onnx.seconds, 1e6), shown(over_eager, "×"), shown(over_onnx, "×"))
    if model in OVER_EAGER:
        session.at_least(f"Inference of {model} over PyTorch eager, {on(threads)}", OVER_EAGER[model], over_eager)
    session.at_least(f"Inference of {model} over ONNX Runtime, {on(threads)}", 1, over_onnx)
