"""A federated method of the user's own, and what it is shown."""

from __future__ import annotations

import dataclasses
import difflib
import functools
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple

from ._data import Batches
from ._messages import add_message
from ._site import as_figures
from ._training import train


class Client:
    """One client in one round.

    data:     as it was given.
    state:    a dict that is saved, and stays with the client.
    settings: the run's, by their keys.
    """

    def __init__(
        self,
        id: int,
        round: int,
        batches: Batches,
        state: dict[Any, Any],
        settings: Mapping[str, Any],
        server_state: Callable[[], Mapping[Any, Any]],
        log: Callable[[Mapping[str, Any]], None],
    ) -> None:
        self.id, self.round, self.data = id, round, batches.data
        self.state, self.settings = state, settings
        self._batches, self._server_state, self._log = batches, server_state, log
        self._sent: dict[str, Any] = {}
        self._samples = batches.size  # Its weight.

    @functools.cached_property
    def server_state(self) -> Mapping[Any, Any]:
        """A copy of server.state, as it goes with the round's model."""
        return self._server_state()

    def batches(self) -> Iterator[Any]:
        """The round's, by batch_size and local_epochs or local_steps, on the model's device."""
        return (batch for batch, _ in self._batches)

    def send(self, **messages: Any) -> None:
        """Adds numbers, arrays or dicts of them to server.sums."""
        for name, value in messages.items():
            add_message(self._sent, name, value)

    def log(self, **figures: Any) -> None:
        """Notes numbers about the training. Their means go into the round's record."""
        self._log(figures)


@dataclasses.dataclass
class ClientUpdate:
    worker: int
    samples: int
    tensors: dict[str, Any]


@dataclasses.dataclass
class Server:
    """Whoever closes a round. In select() there is no mean yet, and there are no sums."""

    round: int
    parent: dict[str, Any]
    state: dict[Any, Any]
    settings: Mapping[str, Any]
    mean: dict[str, Any]
    sums: dict[str, Any]
    count: Any
    _updates: list[ClientUpdate] | None
    _figures: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def updates(self) -> list[ClientUpdate]:
        if self._updates is None:
            raise AttributeError("only aggregate has updates, and only if needs_updates is True")
        return self._updates

    def log(self, **figures: Any) -> None:
        """Notes numbers beside the round's test figures."""
        self._figures.update(as_figures(figures))


class Method:
    """Override any of the three. They run in any process, and again after a crash. So what must
    last goes into client.state or server.state, and not into the object."""

    needs_updates = False  # True gives server.updates, and rules out masks and partial sums.

    def select(self, server: Server) -> Iterable[int]:
        """Gives the round's ids, in place of those that client_fraction draws."""
        raise NotImplementedError("leave select out to draw by client_fraction")

    def train(self, model: Any, client: Client) -> Any:
        """Trains the model in place, or gives a new tree of arrays. This one goes by the config."""
        train(model, client._batches, client.state, client.settings, client.log)

    def aggregate(self, server: Server) -> Mapping[str, Any]:
        """Gives the next model."""
        return server.mean


class Traits(NamedTuple):
    trains: bool = False
    selects: bool = False
    aggregates: bool = False
    needs_updates: bool = False


def traits_of(method: Method | None) -> Traits:
    """What it does itself."""
    if method is None:
        return Traits()
    if not isinstance(method, Method):
        raise TypeError(f"method must be an object of a subclass of fedavg.Method, not {method!r}")
    hooks = ("train", "select", "aggregate")
    trains, selects, aggregates = own = [
        getattr(getattr(method, name), "__func__", None) is not getattr(Method, name)
        for name in hooks
    ]
    missing = [name for name, is_own in zip(hooks, own) if not is_own]
    for name in set(dir(type(method))) - set(dir(Method)):
        if name[0] != "_" and (not any(own) or difflib.get_close_matches(name, missing, 1, 0.85)):
            raise TypeError(
                f"nothing would call {type(method).__name__}.{name}: a method has train, select"
                " and aggregate, and a helper's name may begin with _"
            )
    return Traits(trains, selects, aggregates, aggregates and bool(method.needs_updates))
