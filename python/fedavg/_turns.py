"""Trains by a method: for a site, or for the simulated clients that fall to this process."""

from __future__ import annotations

import types
from typing import Any, Callable, Iterator, Mapping

import numpy

from . import _arrays, _native
from ._checks import setting_that_needs_hooks
from ._data import Batches, placer, size_of
from ._member import Member
from ._method import Client, traits_of
from ._model import Module
from ._native import USAGE, Error, library
from ._nested import rebuilt
from ._random import seed_all
from ._server import read_state

# A train of one's own has to honour these itself.
_TRAINING_KEYS = (
    "optimizer learning_rate momentum nesterov weight_decay lr_schedule clip_gradients"
    " label_smoothing class_weights loss dropout augment precision freeze_before batch_size"
)


class _Settings(Mapping[str, Any]):
    """Notes which of the training keys that are set have not been read."""

    def __init__(self, member: Member) -> None:
        self._all = member.settings
        self.unread = member.given_keys & set(_TRAINING_KEYS.split())
        if not traits_of(member.method).trains:
            self.unread = set()
        elif self._all["optimizer"] == "sgd":  # What nearly every such train does anyway.
            self.unread.discard("optimizer")

    def __getitem__(self, key: str) -> Any:
        self.unread.discard(key)
        return self._all[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)


def _client(member: Member, turn: _native.Turn, data: Any, settings: _Settings) -> Client:
    batch = _native.Batch()

    def plan(step: int) -> tuple[Any, float]:
        settings.unread.discard("batch_size")
        rate = member.site.call(
            lambda run: library.fedavg_py_plan_step(run, step, batch), quick=True
        )
        return numpy.array(batch.indices[: batch.count], "int64"), rate

    def server_state() -> Mapping[Any, Any]:
        state = read_state(
            _arrays.Received(member.call(library.fedavg_py_server_state, quick=True))
        )
        for device in {*member.model.devices()[:1]} - {"cpu"}:
            state = rebuilt(state, lambda _, x, to=device: x.to(to) if _arrays.is_tensor(x) else x)  # type: ignore[misc]
        return types.MappingProxyType(state)

    steps, size = range(turn.first_step, turn.end_step), size_of(data, f"client {turn.id}")
    return Client(
        turn.id,
        turn.round,
        Batches(data, size, steps, plan, placer(member.model.given)),
        member.client_state or {},
        settings,
        server_state,
        member.site.log,
    )


def _train(member: Member, turn: _native.Turn, client: Client) -> None:
    steps, model = member.steps, member.model
    offsets = {
        item.name.decode(): _arrays.wrap(item, None) for item in _native.items_of(turn.offsets)
    }
    steps.begin_round(turn.proximal_mu, offsets)
    steps.is_active, steps.taken, steps.rate = True, 0, 0.0
    seed_all(member.settings["seed"], "train", turn.id, turn.round)
    trained = member.method.train(model.given, client)
    steps.is_active = False
    if trained is not None:
        model.replace(trained)
    if (setting := setting_that_needs_hooks(member.settings)) and not steps.taken:
        raise Error(
            USAGE,
            f"{setting} works inside the step() of a torch.optim.Optimizer, and train took none",
        )
    member.checks.before_delivery(has_ended=True)


def _deliver(member: Member, client: Client) -> None:
    member.client_state = client.state
    member.call(
        library.fedavg_py_end_turn,
        client._samples,
        member.steps.taken or len(client._batches.steps),
        member.steps.rate,
        _arrays.describe(client._sent, True),
    )
    member.client_state = None


def take_turns(
    member: Member,
    data_of: Callable[[int], Any],
    samples: int = 1,
    on_round: Callable[[], None] = lambda: None,
) -> None:
    """Until the run is finished. `samples` is a site's; a simulation has told its sizes."""
    model, turn, round = member.model, _native.Turn(), None
    member.checks.allows_strays, settings = True, _Settings(member)
    # No client may find the model as another has left it.
    weights = [(weight, weight.requires_grad) for weight in model.weights()]
    # If it is in training mode already, some of its layers may be meant not to be.
    if isinstance(model, Module) and not model.given.training:
        model.given.train()
    while member.call(library.fedavg_py_next_turn, samples, turn) and turn.id >= 0:
        if turn.round != round:
            round = turn.round
            on_round()
        client = _client(member, turn, data_of(turn.id), settings)
        with model.keeping_modes():
            _train(member, turn, client)
        if settings.unread:
            member.say(
                f"warning: {', '.join(sorted(settings.unread))} will have no effect unless the"
                " training code honours it; a method's train finds it in client.settings"
            )
            settings.unread.clear()
        for weight, is_trained in weights:
            weight.requires_grad_(is_trained).grad = None
        _deliver(member, client)
