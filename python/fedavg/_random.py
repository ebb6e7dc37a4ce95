"""Where a loop's random numbers come from."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import random
import sys
from typing import Any, Iterator, Sequence

from ._arrays import is_instance


def is_generator(value: object) -> bool:
    return (
        isinstance(value, random.Random)
        or is_instance(value, "torch", "Generator")
        or is_instance(value, "numpy.random", "Generator", "RandomState")
    )


def _state_of(source: Any) -> Any:
    if is_instance(source, "numpy.random", "Generator"):
        return source.bit_generator.state
    return source.getstate() if hasattr(source, "getstate") else source.get_state()


def _set_state(source: Any, state: Any) -> None:
    if is_instance(source, "numpy.random", "Generator"):
        source.bit_generator.state = state
    elif hasattr(source, "setstate"):
        source.setstate(state)
    else:
        source.set_state(state)


class Randomness:
    """The global generators, those that the user keeps, and those of the data loader."""

    def __init__(self, kept: Sequence[Any]) -> None:
        self._kept = list(kept)
        self._loaders: dict[int, Any] = {}  # By their seeds.
        self._awaited: dict[int, Any] = {}  # States for a loader that has not been seen yet.

    def _sources(self) -> dict[Any, Any]:
        sources: dict[Any, Any] = {"python": random, **dict(enumerate(self._kept))}
        if "numpy" in sys.modules:
            sources["numpy"] = importlib.import_module("numpy.random")
        if torch := sys.modules.get("torch"):
            sources["torch"] = torch.default_generator
            if torch.cuda.is_initialized():
                devices = torch.cuda.default_generators
                sources.update({f"cuda:{index}": each for index, each in enumerate(devices)})
                sources["cuda"] = devices[torch.cuda.current_device()]  # Its number may change.
        return sources

    def state(self) -> dict[Any, Any]:
        state = {name: _state_of(source) for name, source in self._sources().items()}
        seen = {seed: generator.get_state() for seed, generator in self._loaders.items()}
        return {**state, "loaders": {**self._awaited, **seen}}

    def set(self, state: dict[Any, Any]) -> None:
        for name, source in self._sources().items():
            if name in state:
                _set_state(source, state[name])
        self._loaders, self._awaited = {}, dict(state["loaders"])

    def adopt(self, loader: object) -> None:
        """One with another seed than before has been made for this epoch, and is left as it is."""
        sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
        owners = (loader, getattr(loader, "sampler", None), sampler)
        found: list[Any] = [getattr(owner, "generator", None) for owner in owners]
        self._loaders = {g.initial_seed(): g for g in found if _is_torchs(g)}
        for seed in self._loaders.keys() & self._awaited.keys():
            self._loaders[seed].set_state(self._awaited[seed])
        self._awaited = {}

    def resume(self, state: dict[Any, Any], loader: object) -> None:
        self.set(state)
        self.adopt(loader)

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[None]:
        """For work that only some workers do, or that is repeated after a restart."""
        sources = [*self._sources().values(), *self._loaders.values()]
        states = [_state_of(source) for source in sources]
        try:
            yield
        finally:
            for source, state in zip(sources, states):
                _set_state(source, state)


def _is_torchs(generator: Any) -> bool:
    return is_instance(generator, "torch", "Generator")


def seed_all(*key: object) -> None:
    """Gives the global generators streams that follow from the key alone."""
    seed = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8], "little")
    random.seed(seed)
    importlib.import_module("numpy.random").seed([seed >> 32, seed % 2**32])
    if torch := sys.modules.get("torch"):
        on_devices = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        for generator in (torch.default_generator, *on_devices):
            generator.manual_seed(seed)
