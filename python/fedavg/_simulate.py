"""Many clients on one machine, or on a few."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import re
import tempfile
import time
from typing import Any, Callable, Mapping, Sequence

from . import _arrays, _on_engine, _on_torch, _settings
from ._data import size_of
from ._files import history, read
from ._identity import first_weights
from ._job import Job, is_function
from ._method import Method, traits_of
from ._model import Module, make_model
from ._native import USAGE, Error, Preview, library, make_options
from ._progress import Progress, read_progress
from ._random import Randomness
from ._training import check_default_training

# The script has made its clients and its model by the time that we see them.
_DATA_KEYS = (
    "data_path partition partition_alpha partition_sizes classes_per_partition validation_fraction"
    " normalize_mean normalize_std pixel_range fit image_size channels classes labels_path"
    " file_column label_column group_column split_column class_from ignore"
)
_MODEL_KEYS = "model_name model_path layers normalization stochastic_depth"


class Result:
    """`model` is the final one, and `backend` is "engine" or "torch"."""

    def __init__(self, model: Any, backend: str, directory: str) -> None:
        self.model, self.backend, self.directory = model, backend, directory

    @functools.cached_property
    def history(self) -> list[dict[str, Any]]:
        """As fedavg.history() gives it."""
        return history(self.directory)

    def __repr__(self) -> str:
        return f"Result(backend={self.backend!r}, directory={self.directory!r})"


class _Place:
    """Among the processes that srun, mpirun, torchrun or fedavg_launch has started."""

    def __init__(self) -> None:
        rank, count = ctypes.c_int64(), ctypes.c_int64()
        library.fedavg_py_rank(rank, count)
        self.rank, self.count = rank.value, count.value
        self.launch: dict[str, Any] = json.loads(os.environ.get("FEDAVG_LAUNCH", "{}"))
        self.cores: int = self.launch.get("processes") or len(os.sched_getaffinity(0))

    def shares(self, clients: int, processes: int) -> dict[int, range]:
        """The ids of this rank's processes, by their places among all."""
        total = min(processes * self.count, clients)
        places = range(self.rank * total // self.count, (self.rank + 1) * total // self.count)
        if total < self.count:
            raise Error(USAGE, f"there are {self.count} ranks for {clients} clients")
        return {i: range(i * clients // total, (i + 1) * clients // total) for i in places}

    def new_directory(self) -> str:
        if self.count > 1:
            raise Error(USAGE, "the ranks of a simulation need a shared_dir that all can reach")
        if self.launch:
            return "runs"
        os.makedirs("runs", exist_ok=True)
        return os.path.relpath(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir="runs"))


def _check_keys(preview: Preview, clients: Sequence[Any]) -> None:
    if (count := preview.settings["num_partitions"]) != len(clients):
        raise Error(
            USAGE,
            f"num_partitions is {count}, but there are {len(clients)} clients",
        )
    for key in sorted(preview.given & set(_MODEL_KEYS.split())):
        raise Error(USAGE, f"simulate trains the model that it is given, so it cannot honour {key}")
    if not _settings.were_read and type(clients[0]).__module__ != "fedavg._dataset":
        for key in sorted(preview.given & set(_DATA_KEYS.split())):
            raise Error(
                USAGE,
                f"simulate takes the clients as they are, so it cannot honour {key}; see"
                " fedavg.partition(), and fedavg.settings() to read a key yourself",
            )


def _make_job(
    model: Any,
    clients: Sequence[Any],
    config: Any,
    settings: Mapping[str, object],
    test: Any,
    method: Method | None,
    place: _Place,
) -> Job:
    if isinstance(clients, Mapping) or not hasattr(clients, "__getitem__") or not len(clients):
        raise TypeError("clients must be a list with each client's data")
    traits_of(method)
    overrides = {"num_partitions": len(clients), **settings}
    preview = Preview(make_options(config, None, overrides))
    _check_keys(preview, clients)
    sizes = [size_of(clients[id], f"client {id}") for id in range(len(clients))]
    sizes.append(0 if test is None or is_function(test) else size_of(test, "test"))
    own = make_model(model, "all", preview)
    if sizes[-1] and not isinstance(own, Module):
        raise Error(USAGE, "a model that is no torch.nn.Module needs a function as its test")
    if not preview.settings["shared_dir"]:
        overrides["shared_dir"] = place.new_directory()
        preview = Preview(make_options(config, None, overrides))
    return Job(own, clients, sizes, config, overrides, preview.settings, test, method)


def _run(job: Job, backend: str, processes: int | None, place: _Place, progress: Progress) -> str:
    """Gives the back end that it took."""
    clients, is_on_gpu = len(job.clients), _on_torch.is_on_gpu(job)
    with tempfile.TemporaryDirectory(prefix="fedavg") as folder:
        classes, why = None, ""
        try:
            classes = None if backend == "torch" else _on_engine.export(job, is_on_gpu, folder)
        except Error as error:
            if backend == "engine":
                raise Error(USAGE, f"the engine cannot run this, since {error}") from None
            why = f", since {error}"
        if classes is None and not traits_of(job.method).trains:
            check_default_training(job.model.given, job.settings)
        steps_together = (
            job.settings["exchange"] == "gradients" or job.settings["topology"] != "star"
        )
        usual = (
            1
            if place.count > 1
            else _on_torch.usual_processes(job, place.cores)
            if classes is None
            else place.cores
        )
        shares = place.shares(clients, processes or (clients if steps_together else usual))
        if place.rank == 0 and not place.launch.get("folder"):
            name = (
                "the engine"
                if classes
                else "PyTorch"
                if isinstance(job.model, Module)
                else "Python"
            )
            progress.say(
                "", f"simulating {clients} clients in {job.settings['shared_dir']}, on {name}{why}"
            )
        if classes is None:
            _on_torch.run(job, shares, len(shares) * place.count == 1, progress)
            return "torch"
        is_limited = place.launch.get("processes") and job.settings["threads"] == "auto"
        more: dict[str, object] = (
            {"threads": max(place.cores // len(shares), 1)} if is_limited else {}
        )
        _on_engine.run(job, shares, more, classes, folder, progress)
        return "engine"


def simulate(
    model: Any,
    clients: Sequence[Any],
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    test: Any = None,
    method: Method | None = None,
    backend: str = "auto",
    processes: int | None = None,
    on_round: Callable[[dict[str, Any]], object] | None = None,
) -> Result:
    """Runs a whole federation, or resumes the one in shared_dir; see docs/simulation.md.

    model:     a torch.nn.Module, or a dict, list or tree of arrays. It ends as the final model.
    clients:   each one's data set, or (inputs, targets).
    settings:  override the config's keys.
    test:      such data, or a function of the model that gives a dict of figures.
    backend:   "engine" or "torch". "auto" says which it took, and why.
    processes: one for each core by default, or for each GPU. With 1, PyTorch runs in this one.
    on_round:  is given each round's figures, in this process.
    """
    if backend not in ("auto", "engine", "torch"):
        raise Error(USAGE, f'backend is {backend!r}, but must be "auto", "engine" or "torch"')
    if processes is not None and (not isinstance(processes, int) or processes < 1):
        raise Error(USAGE, f"processes is {processes!r}, but must be a whole number from 1")
    place = _Place()
    job = _make_job(model, clients, config, settings or {}, test, method, place)
    directory, own = job.settings["shared_dir"], job.model
    if place.launch:
        os.write(2, b"\n%s\n" % json.dumps({"launched_in": directory, "processes": 1}).encode())
    is_first = place.rank == 0
    progress = Progress(
        directory,
        job.settings["num_epochs"],
        on_round if is_first else None,
        is_first and not place.launch.get("folder"),
    )
    if (
        re.search(r"(^|,)(name=|tags\.)", place.launch.get("folder", ""))
        and not _settings.were_read
    ):
        progress.say("", "name or tags are swept, but the script has not read fedavg.settings()")
    first = first_weights(job, read_progress(directory, 2**62))
    own.load(first)
    try:
        with Randomness([]).undisturbed(), own.keeping_modes():
            taken = _run(job, backend, processes, place, progress)
        progress.look()
    finally:
        progress.close()
        own.load(first)
    if job.settings["exchange"] != "none":
        own.load(read(f"{directory}/model_final.safetensors", _arrays.kind_of(first))[0])
    return Result(own.given, taken, directory)
