"""What a simulation is made of, for either back end."""

from __future__ import annotations

import dataclasses
import os
from typing import Any, Callable, Mapping, Sequence

from ._method import Method
from ._model import Arrays
from ._random import seed_all
from ._training import score


@dataclasses.dataclass
class Job:
    model: Arrays
    clients: Sequence[Any]
    sizes: list[int]  # Of each client's data, and then of the test's.
    config: str | os.PathLike[str] | None
    overrides: dict[str, object]
    settings: dict[str, Any]  # All of them, as those two give.
    test: Any
    method: Method | None

    @property
    def tests_by_function(self) -> bool:
        return is_function(self.test)

    def evaluation(self) -> Callable[[Any], Mapping[str, Any]] | None:
        return None if self.test is None else self._evaluate

    def _evaluate(self, model: Any) -> Mapping[str, Any]:
        seed_all(self.settings["seed"], "test")
        if not self.tests_by_function:
            return score(model, self.test, self.sizes[-1], self.settings)
        figures = self.test(model)
        if not isinstance(figures, Mapping) or "scores" in figures:
            raise TypeError(
                f'test must give figures such as {{"accuracy": 0.9}}, not {figures!r:.80}'
            )
        # The clients' own models are each tested, and weigh alike.
        return {"samples": 1, **figures} if self.settings["local_tensors"] else figures


def is_function(test: Any) -> bool:
    return callable(test) and not hasattr(test, "__len__")
