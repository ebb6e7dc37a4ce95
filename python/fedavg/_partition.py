"""The engine's ways to share examples out among clients."""

from __future__ import annotations

import re
from typing import Any, Sequence

import numpy

from ._arrays import is_tensor
from ._native import USAGE, Error, checked, library, make_options

# Each kind's own argument.
_KINDS = {
    "iid": None,
    "dirichlet": "alpha",
    "dirichlet_mix": "alpha",
    "shards": "classes",
    "classes": "classes",
    "sizes": "sizes",
    "group": None,
}
_KEYS = {
    "clients": "num_partitions",
    "alpha": "partition_alpha",
    "classes": "classes_per_partition",
    "sizes": "partition_sizes",
}


def partition(
    targets: Any,
    kind: str = "iid",
    *,
    clients: int | None = None,
    alpha: float | None = None,
    classes: int | None = None,
    sizes: Sequence[float] | None = None,
    seed: int = 0,
) -> list[list[int]]:
    """Gives each client's indices, as the key `partition` of fedavg-config(5) would. With "group"
    the targets are ids, and each gets a client, in the order in which they first appear."""
    if kind not in _KINDS:
        raise Error(USAGE, f"the kind is {kind!r}, but must be one of: {', '.join(_KINDS)}")
    arguments = {
        "alpha": alpha,
        "classes": classes,
        "sizes": None if sizes is None else list(sizes),
    }
    given: dict[str, Any] = {name: value for name, value in arguments.items() if value is not None}
    for name in given.keys() - {_KINDS[kind]}:
        raise Error(USAGE, f"{name} has no effect with {kind!r}")
    values = numpy.asarray(targets.cpu() if is_tensor(targets) else targets)
    if kind in ("iid", "sizes"):
        values = numpy.zeros(len(values))
    if values.size != len(values) or (
        values.dtype.kind == "f" and (values != values.round()).any()
    ):
        raise Error(USAGE, f"{kind!r} needs one class or id for each example")
    names, labels = numpy.unique(values.ravel(), return_inverse=True)
    count = len(names) if kind == "group" else len(given.get("sizes", ()))
    if clients is None and not count:
        raise Error(USAGE, "give clients=, and some targets")
    given["clients"] = count = count if clients is None else clients
    settings = {"partition": kind, "seed": seed, **{_KEYS[name]: given[name] for name in given}}
    labels, indices = labels.astype("uint32"), numpy.empty(len(labels), "uint32")
    starts = numpy.empty(min(max(count, 0), 10**6) + 1, "uintp")
    try:
        checked(
            library.fedavg_py_partition,
            make_options(None, None, settings),
            *(labels.ctypes.data, len(labels), len(names), indices.ctypes.data, starts.ctypes.data),
        )
    except Error as error:
        message = re.sub(r"^--set\S*( \S+)?: ", "", str(error))
        for name, key in _KEYS.items():
            message = message.replace(key, name)
        raise Error(error.status, message) from None
    return [indices[first:end].tolist() for first, end in zip(starts, starts[1:])]
