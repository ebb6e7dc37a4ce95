"""What a Python worker's checks add to a round of ResNet-18, on one core.

They cost less than rounds differ by chance, so the time inside them is measured itself: in the
optimizer's hooks, the checks and the schedules. A second site hands each model back as it came.
"""

import functools
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from common import BUILD, ONE_THREAD, processor

EPOCHS, STEPS, BATCH = 4, 10, 32
CASES: list[tuple[str, dict[str, object]]] = [
    ("all", {}),
    ("all", {"strategy": "scaffold"}),
    ("all", {"strategy": "fedprox", "proximal_mu": 0, "local_steps": 5}),
    ("trainable", {}),
]


class Stopwatch:
    def __init__(self) -> None:
        self.seconds, self._depth = 0.0, 0

    def time(self, owner: type, *names: str) -> None:
        for name in names:
            setattr(owner, name, self._timed(getattr(owner, name)))

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def timed(*arguments: Any, **options: Any) -> Any:
            began, self._depth = time.thread_time(), self._depth + 1
            result = function(*arguments, **options)
            self._depth -= 1
            self.seconds += 0 if self._depth else time.thread_time() - began
            return result

        return timed


def site(own: int, share: str, settings: dict[str, object]) -> tuple[float, float, float]:
    """Gives the seconds of the checks at the start, and theirs and all in a round."""
    import fedavg
    import torch
    import torchvision
    from fedavg import _checks, _schedules, _steps

    watch = Stopwatch()
    public = [name for name in vars(_checks.Checks) if not name.startswith("_")]
    watch.time(_checks.Checks, "__init__", *public)
    watch.time(_schedules.Schedules, "begin", "end")
    watch.time(_steps.Steps, "_shared_weights")
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=10)
    for part in (model.conv1, model.layer1, model.layer2) if share == "trainable" else ():
        part.requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    images, labels = torch.randn(BATCH, 3, 32, 32), torch.randint(10, (BATCH,))
    with fedavg.Worker(
        model, None, id=own, optimizer=optimizer, share=share, settings=settings
    ) as w:
        at_start, began = watch.seconds, time.process_time()
        for _ in w.epochs(samples=STEPS * BATCH):
            for _ in w.batches(range(STEPS)):
                if own == 0:
                    optimizer.zero_grad()
                    torch.nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
    return at_start, (watch.seconds - at_start) / EPOCHS, (time.process_time() - began) / EPOCHS


def main() -> None:
    os.environ.update(ONE_THREAD)
    os.environ["FEDAVG_LIBRARY"] = str(BUILD / "src/library/libfedavg.so")
    print(f"{processor()}; {STEPS} steps of {BATCH} images of 32×32 an epoch")
    for share, keys in CASES:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(2, get_context("spawn")) as pool,
        ):
            settings = {"shared_dir": folder, "private_dir": "none", "num_partitions": 2}
            settings |= {"num_epochs": EPOCHS, **keys}
            (start, checks, whole), _ = pool.map(site, (0, 1), [share] * 2, [settings] * 2)
        print(
            f"share={share} {keys}: {1000 * checks:.1f} ms of {whole:.2f} s, {checks / whole:.2%};"
            f" {1000 * start:.0f} ms once"
        )


if __name__ == "__main__":
    main()
