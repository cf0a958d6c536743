"""flower_peer.py CLIENTS ACTORS FOLDER: a worker that runs federated_peer.py's clients in Flower's simulation.

Flower and Ray come from $DLR_FLOWER_PACKAGES, and keep their files in FOLDER. The worker ends with its input.
"""

import importlib
import os
import sys
import traceback
from typing import Any

import federated_peer
from federated_peer import Round, Sizes

# A benchmark has no business on the network. Ray reads the last variable on Linux too, and then stays on loopback.
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def leave_out_dashboard() -> None:
    """Even when it and usage statistics are off, Ray starts its process, which asks cloud metadata services."""
    services: Any = importlib.import_module("ray._private.services")
    assert callable(services.start_api_server)
    services.start_api_server = lambda *_, **__: ("", None)


def main(clients: int, actors: int, folder: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Ray prints
    os.environ.update(OFFLINE, FLWR_HOME=folder, RAY_TMPDIR=folder)
    sys.path.append(os.environ.get("DLR_FLOWER_PACKAGES", ""))
    import flwr
    from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    def train(message: Any, context: Any) -> Any:
        sizes = Sizes._make(message.content["config"]["sizes"])
        state = message.content["arrays"].to_torch_state_dict()
        arrays = ArrayRecord(federated_peer.train(sizes, context.node_config["partition-id"], state))
        metrics = MetricRecord({"num-examples": sizes.samples})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    def new_round(grid: Any, sizes: Sizes) -> Round:
        def count(replies: list[Any], key: str) -> Any:
            return MetricRecord({"samples": sum(reply["metrics"][key] for reply in replies)})

        strategy = FedAvg(
            fraction_train=sizes.per_round / clients,
            fraction_evaluate=0,
            min_train_nodes=sizes.per_round,
            min_available_nodes=clients,
            train_metrics_aggr_fn=count,
        )
        arrays = ArrayRecord(federated_peer.working_model(sizes.channels_last).state_dict())

        def run() -> int:
            nonlocal arrays
            result = strategy.start(grid, arrays, 1, train_config=ConfigRecord({"sizes": list(map(int, sizes))}))
            arrays, samples = result.arrays, int(result.train_metrics_clientapp[1]["samples"])
            if samples != sizes.per_round * sizes.samples:
                raise RuntimeError("a client failed")
            return samples

        return run

    def serve(grid: Any, _: Any) -> None:
        federated_peer.serve(f"Flower {flwr.__version__}", lambda sizes: new_round(grid, sizes), answers)

    leave_out_dashboard()
    client, server = ClientApp(), ServerApp()
    client.train()(train)
    server.main()(serve)
    ray = {"address": "local", "num_cpus": actors, "num_gpus": 0, "object_store_memory": 2**28}
    resources = {"num_cpus": 1, "num_gpus": 0}
    run_simulation(server, client, clients, backend_config={"init_args": ray, "client_resources": resources})


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
    except Exception:  # the server's thread would wait an hour for its clients
        traceback.print_exc()
        os._exit(1)
