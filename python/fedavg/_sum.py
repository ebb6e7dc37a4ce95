"""A sum of arrays over the sites."""

from __future__ import annotations

import collections
import ctypes
import os
from typing import Any, Mapping

from . import _arrays
from ._link import Link
from ._native import Preview, checked, library, make_options

_finished: collections.Counter[tuple[str, object]] = collections.Counter()


def _as_array(value: Any) -> Any:
    if _arrays.is_tensor(value):
        return _arrays.on_host(value)
    import numpy

    array = numpy.asarray(value)
    return _arrays.on_host(array.astype(array.dtype.newbyteorder("="), copy=False))


def sum(
    arrays: Mapping[str, Any],
    config: str | os.PathLike[str] | None = "config.yml",
    *,
    id: int | None = None,
    settings: Mapping[str, object] | None = None,
) -> dict[str, Any]:
    """Waits for every site, and gives the sum of their arrays: int64, uint64 or float64.

    The sites' first calls go together, then their second, and so on. So a script that is started
    again gets the same sums at once."""
    if not isinstance(arrays, Mapping):
        raise TypeError(f"sum takes a dict of arrays, not a {type(arrays).__name__}")
    held = {name: _as_array(value) for name, value in arrays.items()}
    values, options = _arrays.describe(held, True), make_options(config, id, settings)
    key = os.path.realpath(Preview(options).settings["shared_dir"] or ""), id
    link = Link()
    options.stop = ctypes.pointer(link.stop)
    try:
        result = link.call(lambda: checked(library.fedavg_sum, options, _finished[key], values))
    finally:
        link.close()
    _finished[key] += 1
    total = _arrays.Received(result)
    return {
        name: _arrays.copy_out(_arrays.kind_of({name: array}), total.items[name])
        for name, array in held.items()
    }
