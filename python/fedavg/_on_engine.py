"""A simulation whose clients the engine trains; src/worker/simulator.h has the other side."""

from __future__ import annotations

import functools
import json
import os
import sys
import tempfile
from typing import IO, Any

import numpy

from . import _arrays
from ._data import columns_of, in_order
from ._job import Job
from ._method import traits_of
from ._model import Module
from ._native import USAGE, Error, checked, library, pairs_of
from ._processes import Child, spawn, supervise
from ._programs import path_of
from ._progress import Progress
from ._server import answer
from ._site import as_figures, as_json
from ._training import FLOAT_TARGETS

_ARRAYS = 3  # The number of that file in a worker.
_MODEL = "model.safetensors"


def _is_plain(data: Any) -> bool:
    """Whether it is sure to give the same examples every time."""
    found = columns_of(data)
    return len(found[0]) == 2 if found else type(data).__module__ == "fedavg._dataset"


def _pieces(data: Any, size: int) -> Any:
    """Its inputs and targets, for NumPy."""
    found = columns_of(data)
    for batch in [found[0]] if found and found[1] is None else in_order(data, size, lambda x: x):
        yield [numpy.asarray(_arrays.on_host(x) if _arrays.is_tensor(x) else x) for x in batch]


def _sets(job: Job) -> list[tuple[str, Any, int]]:
    clients = [(f"client {id}", job.clients[id], size) for id, size in enumerate(job.sizes[:-1])]
    return [("test", job.test, job.sizes[-1])] * bool(job.sizes[-1]) + clients


def _obstacle(job: Job, is_on_gpu: bool) -> str | None:
    if traits_of(job.method).trains:
        return "the method has a train of its own"
    if not isinstance(job.model, Module):
        return "the model is no torch.nn.Module"
    if is_on_gpu and job.settings["device_name"] == "cpu":
        return "the model is on a GPU"
    if any(p.dtype != sys.modules["torch"].float32 for p in job.model.given.parameters()):
        return "the model is not in float32"
    if job.tests_by_function and (
        job.settings["local_tensors"]
        or job.settings["best_by"] not in ("accuracy", "auc", "mse", "dice", "loss")
    ):
        return "test is a function, with local_tensors or a best_by of its own"
    for whose, data, _ in _sets(job):
        if not _is_plain(data):
            return f"{whose} has a {type(data).__name__}, which may not give the same arrays twice"
    return None


def export(job: Job, is_on_gpu: bool, folder: str) -> int:
    """Gives the number of classes. Raises Error, with the reason, if the engine cannot run it."""
    if reason := _obstacle(job, is_on_gpu):
        raise Error(USAGE, reason)
    from ._export import export

    torch, model, task = sys.modules["torch"], job.model.given, job.settings["task"]
    inputs, targets = next(_pieces(job.clients[0], job.sizes[0]))
    if inputs.dtype.kind != "f":
        raise Error(USAGE, f"the inputs are {inputs.dtype}, and not floats")
    example = torch.tensor(inputs[:1], dtype=torch.float32)
    try:
        export(model, example, os.path.join(folder, _MODEL))
    except Error as error:
        raise Error(USAGE, str(error).rpartition(". Python workers")[0] or str(error)) from None
    with job.model.evaluating():
        shape = model(example.to(job.model.devices()[0])).shape
    if task == "segmentation":
        return max(int(shape[1]), 2)
    if task == "multiclass" and targets[0].size > 1:
        raise Error(USAGE, "an example has more than one class")
    return max(int(shape.numel()), 2 if task == "multiclass" else 1)


def _check(whose: str, inputs: Any, targets: Any, shape: Any, task: str, classes: int) -> None:
    each = (
        classes
        if task in ("multilabel", "regression")
        else inputs[0, 0].size
        if task == "segmentation"
        else 1
    )
    if inputs.shape[1:] != shape or inputs.dtype.kind != "f":
        raise Error(
            USAGE,
            f"{whose} has {inputs.dtype} inputs of {inputs.shape[1:]}, not floats of {shape}",
        )
    if not numpy.isfinite(inputs).all():
        raise Error(USAGE, f"{whose} has inputs that are not finite")
    if targets[0].size != each:
        raise Error(
            USAGE,
            f"{whose} has {targets[0].size} targets for an example, but the model needs {each}",
        )
    if task == "multiclass" and targets.dtype.kind == "f":
        raise Error(USAGE, FLOAT_TARGETS)
    known = targets[targets != 255] if task == "segmentation" else targets
    most = 1 if task == "multilabel" else classes - 1
    wrong = ~numpy.isfinite(known) if task == "regression" else ~((known >= 0) & (known <= most))
    if wrong.any():
        raise Error(
            USAGE,
            f"{whose} has the target {known[wrong][0]}, unfit for {classes} outputs",
        )


def _write_arrays(job: Job, classes: int, file: IO[bytes]) -> None:
    task, total = job.settings["task"], sum(job.sizes)
    labels = numpy.zeros(total, "<u4")
    numbers = numpy.zeros((total, classes if task in ("multilabel", "regression") else 0), "<f4")
    head = numpy.array(job.sizes, "<u8")
    shape, at = next(_pieces(job.clients[0], job.sizes[0]))[0].shape[1:], 0
    file.seek(head.nbytes + labels.nbytes + numbers.nbytes)
    for whose, data, size in _sets(job):
        for inputs, targets in _pieces(data, size):
            _check(whose, inputs, targets, shape, task, classes)
            records = numpy.ascontiguousarray(inputs, "<f4").reshape(len(inputs), -1)
            targets = targets.reshape(len(inputs), -1)
            if task == "segmentation":
                masks = numpy.pad(targets.astype("u1"), [(0, 0), (0, -targets.shape[1] % 4)])
                records = numpy.hstack([records.view("u1"), masks])
            elif task == "multiclass":
                labels[at : at + len(inputs)] = targets[:, 0]
            else:
                numbers[at : at + len(inputs)] = targets
            file.write(records.data)
            at += len(inputs)
    file.seek(0)
    file.write(head.tobytes() + labels.tobytes() + numbers.tobytes())
    file.flush()


def _answer(job: Job, paths: dict[str, str]) -> None:
    question = _arrays.Received(checked(library.fedavg_read, os.fsencode(paths["question"])))
    evaluate = job.evaluation()
    if evaluate and question.metadata["asks"] == "test":
        job.model.load(question.arrays("torch", "parent."))
        with job.model.evaluating():
            figures = as_json(as_figures(evaluate(job.model.given))).decode()
        reply = _arrays.as_checkpoint({}, {"figures": figures})
    else:
        assert job.method
        reply = answer(job.method, question, "torch", job.settings)
    checked(library.fedavg_write, os.fsencode(paths["answer"]), reply)


def _worker(
    job: Job, ids: range, more: dict[str, object], facts: dict[str, Any], folder: str, arrays: int
) -> Child:
    paths = {
        name: os.path.join(folder, f"{name}_{ids[0]}.safetensors")
        for name in ("question", "answer")
    }
    model_path = os.path.join(folder, _MODEL).replace("$", "$$")
    description = {
        "config": job.config and os.fspath(job.config),
        "settings": pairs_of({**job.overrides, **more, "model_path": model_path}),
        **traits_of(job.method)._asdict(),
        **facts,
        **paths,
    }
    command = [
        path_of("fedavg_worker"),
        "--events",
        f"--id={ids[0]}-{ids[-1]}",
        "--simulation",
        json.dumps(description),
    ]
    return Child(
        lambda writes, reads: spawn(command, {0: reads, 1: writes, 2: writes, _ARRAYS: arrays}),
        functools.partial(_answer, job, paths),
    )


def run(
    job: Job,
    shares: dict[int, range],
    more: dict[str, object],
    classes: int,
    folder: str,
    progress: Progress,
) -> None:
    """`more` has settings for the workers alone."""
    facts = {
        "parent": os.getpid(),
        "arrays": _ARRAYS,
        "classes": classes,
        "tests": job.tests_by_function,
    }
    with tempfile.TemporaryFile() as file:
        _write_arrays(job, classes, file)
        supervise(
            [_worker(job, ids, more, facts, folder, file.fileno()) for ids in shares.values()],
            progress,
        )
