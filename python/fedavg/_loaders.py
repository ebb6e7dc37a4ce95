"""How much data a loader goes through."""

from __future__ import annotations

from typing import Any, Sized

from ._arrays import is_instance


def length_of(loader: object) -> int:
    """Or 0, if it is not known."""
    try:
        return len(loader) if isinstance(loader, Sized) else 0
    except TypeError:  # A DataLoader over a stream.
        return 0


def examples_of(loader: Any, ranks: int) -> int:
    """How many the site trains on, or 0. Its sampler may keep to a part of the data set."""
    size, source = length_of(getattr(loader, "dataset", None)), loader
    while getattr(source, "batch_sampler", None) is not None:
        source = source.batch_sampler
    sampler = getattr(source, "sampler", None)
    if is_instance(sampler, "torch.utils.data", "WeightedRandomSampler"):
        return min(size, int(sampler.weights.count_nonzero()))  # type: ignore[union-attr]
    if is_instance(sampler, "torch.utils.data", "RandomSampler"):
        return size
    is_shared_out = is_instance(sampler, "torch.utils.data", "DistributedSampler")
    return min(size, length_of(sampler) * (ranks if is_shared_out else 1) or size)
