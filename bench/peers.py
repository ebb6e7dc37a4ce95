"""Other ways to simulate many clients. Each keeps all in memory, and tells when a round ends."""

import dataclasses
import functools
import multiprocessing
import os
import random
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from common import QUIET_FLOWER

CORES = len(os.sched_getaffinity(0))


@dataclasses.dataclass
class Federation:
    model: Any
    clients: list[tuple[Any, Any]]
    cohort: int
    rounds: int
    batch: int
    rate: float
    local_epochs: int = 1

    def batches(self, inputs: Any, targets: Any) -> Iterator[tuple[Any, Any]]:
        for _ in range(self.local_epochs):
            yield from zip(inputs.split(self.batch), targets.split(self.batch), strict=True)


def loss_of(model: Any, x: Any, y: Any) -> Any:
    import torch

    return torch.nn.functional.cross_entropy(model(x), y)


def median_gap(times: list[float]) -> float:
    return statistics.median(b - a for a, b in zip(times, times[1:], strict=False))


def run_loop(job: Federation, round_ended: Callable[[], None], processes: int = 1) -> None:
    """The processes share out each round's clients, and add up their sums in shared memory."""
    import torch

    weights = [parameter.data for parameter in job.model.parameters()]
    combined = [tensor.clone() for tensor in weights]
    sums = [[tensor.clone().share_memory_() for tensor in weights] for _ in range(processes)]
    optimizer = torch.optim.SGD(job.model.parameters(), lr=job.rate)
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(processes)

    def serve(rank: int) -> None:
        for index in range(job.rounds):
            torch._foreach_zero_(sums[rank])
            for data in random.Random(index).sample(job.clients, job.cohort)[rank::processes]:
                torch._foreach_copy_(weights, combined)
                for x, y in job.batches(*data):
                    optimizer.zero_grad()
                    loss_of(job.model, x, y).backward()
                    optimizer.step()
                torch._foreach_add_(sums[rank], weights, alpha=1 / job.cohort)
            barrier.wait()
            combined[:] = [sum(parts) for parts in zip(*sums, strict=True)]
            barrier.wait()
            if rank == 0:
                round_ended()

    for rank in range(1, processes):
        context.Process(target=serve, args=(rank,)).start()
    serve(0)


def run_pfl(job: Federation, round_ended: Callable[[], None]) -> None:
    import torch
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    def after_round(*_: Any, **__: Any) -> tuple[bool, Any]:
        round_ended()
        return False, Metrics()

    model, clients = job.model, job.clients
    model.loss = lambda x, y: loss_of(model.train(), x, y)
    model.metrics = lambda x, y: {}
    sampler = get_user_sampler("random", list(range(len(clients))))
    data = FederatedDataset.from_slices(dict(enumerate(map(list, clients))), sampler)
    clock = TrainingProcessCallback()
    clock.after_central_iteration = after_round
    FederatedAveraging().run(
        NNAlgorithmParams(job.rounds, job.rounds + 1, job.cohort, None),
        SimulatedBackend(data, None),
        PyTorchModel(model, torch.optim.SGD, torch.optim.SGD(model.parameters(), lr=1)),
        NNTrainHyperParams(job.batch, job.local_epochs, job.rate),
        NNEvalHyperParams(None),
        [clock],
        send_metrics_to_platform=False,
    )


def run_flower(job: Federation, round_ended: Callable[[], None]) -> None:
    """On Ray, with an actor for each core. Each maps the clients' data from one file."""
    os.environ.update(QUIET_FLOWER, RAY_USAGE_STATS_ENABLED="0")
    import tempfile

    import torch
    from flwr.client import ClientApp, NumPyClient
    from flwr.common import ndarrays_to_parameters
    from flwr.server import ServerApp, ServerAppComponents, ServerConfig
    from flwr.server.strategy import FedAvg
    from flwr.simulation import run_simulation

    count, weights = len(job.clients), [p.detach().numpy() for p in job.model.parameters()]
    strategy = FedAvg(
        fraction_fit=job.cohort / count,
        fraction_evaluate=0,
        min_available_clients=count,
        initial_parameters=ndarrays_to_parameters(weights),
        evaluate_fn=lambda *_: round_ended(),
    )
    server = ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=job.rounds))
    with tempfile.NamedTemporaryFile() as file:
        torch.save(job, path := file.name)

        def client_fn(context: Any) -> Any:
            id = context.node_config["partition-id"]
            kind = type("Client", (NumPyClient,), {"fit": lambda _, w, __: _fit(path, id, w)})
            return kind().to_client()

        run_simulation(
            ServerApp(server_fn=lambda _: server),
            ClientApp(client_fn=client_fn),
            count,
            backend_config={
                "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
                "init_args": {"num_cpus": CORES, "_node_ip_address": "127.0.0.1"},
            },
        )


@functools.cache
def _mapped(path: str) -> Any:
    import torch

    torch.set_flush_denormal(True)
    return torch.load(path, mmap=True, weights_only=False)


def _fit(path: str, id: int, arrays: list[Any]) -> tuple[list[Any], int, dict[str, Any]]:
    import torch

    job = _mapped(path)
    weights = list(job.model.parameters())
    torch._foreach_copy_([weight.data for weight in weights], [torch.tensor(a) for a in arrays])
    optimizer = torch.optim.SGD(weights, lr=job.rate)
    for x, y in job.batches(*job.clients[id]):
        optimizer.zero_grad()
        loss_of(job.model, x, y).backward()
        optimizer.step()
    return [weight.detach().numpy() for weight in weights], len(job.clients[id][1]), {}
