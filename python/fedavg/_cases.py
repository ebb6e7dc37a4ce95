"""An evaluation's scores and targets, as the library takes them."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from . import _native
from ._native import USAGE, Error

KEYS = ("scores", "targets", "groups")
_MAX_CLASSES = 256
_ROUNDING = 0.02  # Of a row's sum, in bfloat16.


def _array(value: Any) -> Any:
    import numpy

    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    if isinstance(value, (list, tuple)) and value and hasattr(value[0], "detach"):
        return numpy.array([_array(item) for item in value])
    return numpy.asarray(value)


def take_arrays(figures: Mapping[str, Any]) -> dict[str, Any]:
    """Empty if the evaluation has only figures."""
    if "scores" not in figures and "targets" not in figures:
        return {}
    if missing := [key for key in KEYS[:2] if key not in figures]:
        raise Error(
            USAGE, f"an evaluation with scores or targets needs both, and lacks {missing[0]}"
        )
    return {key: _array(figures[key]) for key in KEYS if figures.get(key) is not None}


def over_ranks(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Either each has scored all the data, or each its share."""
    import numpy

    if all(numpy.array_equal(part["scores"], parts[0]["scores"]) for part in parts[1:]):
        return parts[0]
    return {key: numpy.concatenate([part[key] for part in parts]) for key in parts[0]}


def _require(holds: Any, text: str) -> None:
    if not holds:
        raise Error(USAGE, f"in an evaluation, {text}")


def as_cases(arrays: dict[str, Any], classes: Sequence[str] | None) -> _native.Cases:
    import numpy

    scores, targets = arrays["scores"].astype(float), arrays["targets"]
    shapes = f"scores are {scores.shape} and targets {targets.shape}"
    _require(
        scores.ndim in (1, 2) and scores.size and targets.shape[:1] == scores.shape[:1],
        f"scores and targets need a row for each example, but {shapes}",
    )
    _require(not numpy.isnan(scores).any(), "scores are NaN; the model may have diverged")
    _require(
        scores.min() >= 0 and scores.max() <= 1,
        "scores must be probabilities; apply softmax or sigmoid",
    )
    if scores.size == len(scores):
        scores = numpy.column_stack([1 - scores.ravel(), scores.ravel()])
    count, width = scores.shape
    is_multilabel = targets.size > count
    _require(width <= _MAX_CLASSES, f"scores may have {_MAX_CLASSES} classes, and not {width}")
    _require(
        not classes or len(classes) == width,
        f"scores have {width} classes, and the key classes {len(classes or ())}",
    )
    if is_multilabel:
        _require(
            targets.shape == scores.shape, f"each label needs a score and a target, but {shapes}"
        )
        _require(
            numpy.isin(targets, (0, 1)).all(), "targets with a column for each label must be 0 or 1"
        )
        truths = targets == 1
    else:
        _require(
            targets.dtype.kind in "biuf" and numpy.isin(targets, range(width)).all(),
            f"targets must be classes from 0 to {width - 1}",
        )
        _require(
            abs(scores.sum(1) - 1).max() <= _ROUNDING,
            "a row of scores must sum to 1; apply softmax",
        )
        truths = targets.reshape(count, 1) == numpy.arange(width)
    held = [numpy.ascontiguousarray(scores), numpy.ascontiguousarray(truths)]
    if "groups" in arrays:
        _require(
            arrays["groups"].shape == (count,), "groups needs a name or number for each example"
        )
        held.append(numpy.unique(arrays["groups"].astype(str), return_inverse=True)[1].astype("u8"))
    cases = _native.Cases(count, width, is_multilabel, *(array.ctypes.data for array in held))
    cases.held = held
    return cases
