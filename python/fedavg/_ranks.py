"""The processes of one site. Under DistributedDataParallel the first rank alone talks to the
library, and tells the others what comes of it."""

from __future__ import annotations

import datetime
from typing import Any, Iterable

from ._arrays import is_instance
from ._native import USAGE, Error


class Ranks:
    """A site of one process."""

    rank, count = 0, 1

    def broadcast(self, value: Any) -> Any:
        return value

    def gather(self, value: Any) -> list[Any]:
        """Every rank gets them all."""
        return [value]

    def share(self, tensors: Iterable[Any]) -> None:
        """Overwrites the other ranks' with the first's."""


class Distributed(Ranks):
    def __init__(self, group: Any = None) -> None:
        import torch.distributed as dist

        self._dist: Any = dist
        self._group = group or dist.group.WORLD
        members = dist.get_process_group_ranks(self._group)
        self._first, self.rank = members[0], dist.get_rank(self._group)
        self.count = len(members)
        # Waiting for other sites can take far longer than NCCL would put up with.
        self._talk = dist.new_group(members, datetime.timedelta(days=365), "gloo")

    def broadcast(self, value: Any) -> Any:
        values = [value]
        self._dist.broadcast_object_list(values, self._first, self._talk)
        return values[0]

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self._dist.get_world_size(self._talk)
        self._dist.all_gather_object(values, value, self._talk)
        return values

    def share(self, tensors: Iterable[Any]) -> None:
        import torch

        for tensor in tensors:
            flat = tensor.detach().contiguous()
            group = self._group if tensor.is_cuda else self._talk
            self._dist.broadcast(flat.view(-1).view(torch.uint8), self._first, group)
            tensor.detach().copy_(flat)


def ranks_of(model: Any, id: int | None) -> Ranks:
    layers = model.modules() if is_instance(model, "torch.nn", "Module") else ()
    kind = "torch.nn.parallel", "DistributedDataParallel"
    if (model := next((layer for layer in layers if is_instance(layer, *kind)), None)) is None:
        return Ranks()
    ranks = Distributed(model.process_group)
    if len(set(ranks.gather(id))) > 1:
        raise Error(USAGE, "the ranks of one DistributedDataParallel are one site, with one id")
    return ranks


def whole_world() -> Ranks:
    """For a framework that has wrapped the model out of our sight."""
    import torch.distributed as dist

    together = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
    return Distributed() if together else Ranks()
