"""A simulation whose clients are trained by Python: PyTorch, or whatever a method uses."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Callable, Iterator

from ._checks import copy_of
from ._job import Job
from ._member import Member, Simulated
from ._method import traits_of
from ._model import Module
from ._processes import Say, afresh, forked, supervise
from ._progress import Progress
from ._ranks import Ranks
from ._training import is_stateless
from ._turns import take_turns


def is_on_gpu(job: Job) -> bool:
    return any(device != "cpu" for device in job.model.devices())


def _has_own_threads() -> bool:
    return "jax" in sys.modules or "tensorflow" in sys.modules


def usual_processes(job: Job, cores: int) -> int:
    if is_on_gpu(job):
        return max(int(sys.modules["torch"].cuda.device_count()), 1)
    return 1 if _has_own_threads() and not isinstance(job.model, Module) else cores


@contextlib.contextmanager
def _threads(job: Job) -> Iterator[None]:
    """The last bits depend on their number, so that must not depend on the processes'."""
    torch = sys.modules.get("torch")
    before = torch and torch.get_num_threads()
    try:
        if torch:
            torch.set_num_threads(
                1 if job.settings["threads"] == "auto" else job.settings["threads"]
            )
        yield
    finally:
        if torch:
            torch.set_num_threads(before)


def _serve(
    job: Job, ids: range, gpu: int | None, say: Say, on_round: Callable[[], None] = lambda: None
) -> None:
    if gpu is not None and isinstance(job.model, Module):
        cuda = sys.modules["torch"].cuda
        cuda.set_device(gpu % cuda.device_count())
        job.model.given.cuda()
    keeps_state = traits_of(job.method).trains or not is_stateless(job.settings)
    simulated = Simulated(job.sizes, keeps_state, lambda line: say(*line.split(": ", 1)))
    first = (
        {name: copy_of(tensor) for name, tensor in job.model.tensors().items()}
        if job.settings["exchange"] == "none"
        else {}
    )
    # Clients that train alone have no rounds in common, so each has a whole run in turn.
    for share in [range(id, id + 1) for id in ids] if first else [ids]:
        job.model.load(first)
        member = Member(
            job.model.given,
            job.config,
            Ranks(),
            id=f"{share[0]}-{share[-1]}",
            settings=job.overrides,
            evaluate=job.evaluation(),
            method=job.method,
            simulated=simulated,
        )
        try:
            with _threads(job):
                take_turns(member, job.clients.__getitem__, on_round=on_round)
        except BaseException as failure:
            member.leave(failure)
            raise
        member.leave()


def run(job: Job, shares: dict[int, range], is_alone: bool, progress: Progress) -> None:
    """`shares` has our processes' ids, by their places among all. One stays in this process."""
    gpus = {place: place if is_on_gpu(job) and not is_alone else None for place in shares}
    works = [functools.partial(_serve, job, ids, gpus[place]) for place, ids in shares.items()]
    if len(works) == 1:
        return works[0](progress.say, progress.look)
    torch = sys.modules.get("torch")
    can_fork = (
        not _has_own_threads()
        and job.settings["threads"] in ("auto", 1)
        and not (torch and torch.cuda.device_count())
    )
    supervise([(forked if can_fork else afresh)(work) for work in works], progress)
