"""All that a site publishes, searched from outside for what it should have kept."""

import json
import re
import shutil
import socket
import sys
from pathlib import Path

import fedavg
import numpy
import pytest
import torch
from helpers import ROOT, private_run, run, run_json, side_by_side, write_config
from safetensors import safe_open
from safetensors.numpy import load_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SITES, NOISE, CLIP = 3, 1.5, 0.5
LAYERS = ["flatten", "linear"]

# Timings and random names, and checksums of tensors that have had their noise.
UNCOMPARED = {"run", "token", "counter", "time", "work", "crc32", "model_crc32"}
UNCOMPARED |= {"parent", "parent_hash", "basis", "keys", "shares"}


def without_uncompared(value):
    if isinstance(value, str) and value[:1] in ("[", "{"):
        value = json.loads(value)
    if isinstance(value, dict):
        return {k: without_uncompared(v) for k, v in value.items() if k not in UNCOMPARED}
    return [without_uncompared(v) for v in value] if isinstance(value, list) else value


def published(folder):
    """Each file's content, and apart from that each checkpoint's tensors."""
    contents, tensors = {}, {}
    for path in Path(folder).rglob("*"):
        name = str(path.relative_to(folder))
        name = re.sub(r"^(masks/[a-z]+_\d+)_\d+", r"\1", name)  # Without the parent's checksum.
        if path.is_dir() or name.startswith(("signatures/", "state/first_model_")):
            continue
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy") as file:
                contents[name] = without_uncompared(file.metadata())
            if not name.startswith("masks/"):
                tensors[name] = numpy.concatenate([t.ravel() for t in load_file(path).values()])
        elif path.suffix == ".json" or name.startswith("heartbeats/"):
            contents[name] = without_uncompared(json.loads(path.read_text()))
        else:
            contents[name] = path.read_bytes()
    return contents, tensors


def write_site(id, changed):
    """`changed` names the parts in which site 0 has another image, with another label."""
    random, arrays = numpy.random.default_rng(id), {}
    for part in ("train", "val", "test"):
        images, labels = random.integers(0, 256, (12, 4, 4, 3), "uint8"), numpy.arange(12) % 3
        if id == 0 and part in changed:
            images[0], labels[0] = 255 - images[0], 1
        arrays |= {f"x_{part}": images, f"y_{part}": labels}
    numpy.savez(f"{id}.npz", **arrays)
    return arrays


def engine_site(id, arrays, settings):
    options = [f"--set={key}={value}" for key, value in settings.items()]
    run("fedavg_worker", "--id", id, f"--set=data_path={id}.npz", *options)


def numpy_site(id, arrays, settings):
    model = {"mean": numpy.zeros(48, "float32")}

    def evaluate():
        error = ((arrays["x_val"].reshape(12, -1) / 255 - model["mean"]) ** 2).mean()
        return {"samples": 12, "loss": error, "accuracy": 1 / (1 + error)}

    with fedavg.Worker(model, id=id, settings=settings, evaluate=evaluate) as worker:
        for _ in worker.epochs(12):
            model["mean"] += arrays["x_train"].reshape(12, -1).mean(0) / 255
            worker.log(brightness=arrays["x_train"].mean())


def torch_site(id, arrays, settings):
    model = nn.Linear(48, 3)
    nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
    train, held = (
        (torch.tensor(arrays[f"x_{part}"]).flatten(1) / 255, torch.tensor(arrays[f"y_{part}"]))
        for part in ("train", "val")
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=1)

    def evaluate():
        return {"samples": 12, "accuracy": model(held[0]).softmax(1)[range(12), held[1]].mean()}

    keywords = {"optimizer": optimizer, "settings": settings, "evaluate": evaluate}
    with fedavg.Worker(model, id=id, **keywords) as worker:
        for _ in worker.epochs(12):
            for inputs, labels in worker.batches(DataLoader(TensorDataset(*train), 12)):
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(inputs), labels)
                loss.backward()
                optimizer.step()
                worker.log(loss=loss)


def make_roster():
    lines = [f"{id} {run('fedavg_privacy', 'keygen', f'key{id}')}" for id in range(SITES)]
    Path("roster").write_text("".join(lines))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "site, privacy",
    [
        (engine_site, "example"),
        (engine_site, "client"),
        (torch_site, "example"),
        (numpy_site, "client"),
    ],
)
def test_neighbouring_data_sets_differ_only_under_the_noise(site, privacy, masked, request):
    make_roster()
    request.getfixturevalue("same_secrets")
    keys = {"privacy": privacy, "privacy_noise": NOISE, "privacy_clip": CLIP, "roster": "roster"}
    keys |= {"model_name": "custom", "layers": LAYERS, "image_size": 4, "classes": [0, 1, 2]}
    keys |= {"optimizer": "sgd", "learning_rate": 1, "batch_size": 12, "keep_rounds": "all"}
    keys |= {"partition": "own", "num_partitions": SITES, "num_epochs": 2, "give_up_after": 30}
    write_config(secure_aggregation=masked, **keys)

    def publish(name, changed):
        def one(id):
            shutil.copytree(f"key{id}", f"{name}{id}")
            settings = {"shared_dir": name, "private_dir": f"{name}{id}"}
            site(id, write_site(id, changed), settings)

        side_by_side(one, range(SITES))
        return published(name)

    contents, tensors = publish("first", ())
    assert not [name for name in contents if name.startswith(("workers/", "log", "model_best"))]

    others, other_tensors = publish("held", ("val", "test"))
    assert others == contents
    assert all((other_tensors[name] == values).all() for name, values in tensors.items())

    others, other_tensors = publish("trained", ("train",))
    assert others == contents
    assert (other_tensors["model_init.safetensors"] == tensors["model_init.safetensors"]).all()
    first = "model_combined_0.safetensors"
    moved = numpy.linalg.norm(other_tensors[first] - tensors[first]) * SITES
    assert 0 < moved <= 2 * CLIP / (12 if privacy == "example" else 1) * (1 + 1e-4)


def test_a_library_worker_keeps_its_state_and_its_errors(capfd):
    write_config(shared_dir="output", num_partitions=1, num_epochs=3, local_tensors=["bias"])
    model = nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())

    def train(fails):
        keywords = {"optimizer": optimizer, "evaluate": lambda: {"samples": 1, "accuracy": 1}}
        with fedavg.Worker(model, id=0, **keywords) as worker:
            for epoch in worker.epochs(1):
                model(torch.ones(3)).sum().backward()
                optimizer.step()
                worker.log(loss=0.25)
                if epoch == 1 and fails:
                    raise OSError("cannot read /pacs/patient_4711.dcm")

    def leaked():
        files = [path.read_bytes() for path in Path("output").rglob("*") if path.is_file()]
        secrets = ["patient_", "exp_avg", "local.bias", f'"{socket.gethostname()}"']
        return [text for text in secrets if any(text.encode() in file for file in files)]

    with pytest.raises(OSError, match="patient"):
        train(fails=True)
    assert not leaked()
    home = private_run()
    assert "patient_4711" in (home / "log.txt").read_text()
    train(fails=False)
    assert not leaked()
    assert f"{home}/model_0_final.safetensors" in capfd.readouterr().err
    assert set(fedavg.load(home / "model_0_best.safetensors")) == {"weight", "bias"}
    assert [row["loss"] for row in fedavg.history("output") if row["data"] == "training"] == [
        0.25
    ] * 3


@pytest.mark.parametrize(
    "keys", [{"secure_aggregation": True}, {"privacy": "client", "privacy_noise": 1}]
)
def test_first_weights_that_only_one_site_has_are_never_published(keys):
    make_roster()
    write_config(
        shared_dir="output",
        num_partitions=SITES,
        num_epochs=1,
        roster="roster",
        give_up_after=30,
        **keys,
    )

    def site(id, start):
        model = {"weight": numpy.full(4, start, "float32")}
        with fedavg.Worker(model, id=id, settings={"private_dir": f"key{id}"}) as worker:
            worker.exchange(1)

    def fitted(id):
        with pytest.raises(fedavg.Error, match="no other site begins with these weights"):
            site(id, start=id + 1)

    side_by_side(fitted, range(SITES))
    assert not list(Path("output").glob("model_*"))
    side_by_side(lambda id: site(id, start=0), range(SITES))
    assert not fedavg.load("output/model_init.safetensors")["weight"].any()
    kinds = [
        finding["kind"] for finding in run_json("fedavg_privacy", "exposure", "output")["findings"]
    ]
    assert "first_model" in kinds


def test_the_scikit_learn_example_begins_from_no_data():
    write_config(shared_dir="output", num_partitions=3, num_epochs=1)
    side_by_side(lambda id: run(sys.executable, ROOT / "examples/scikit_learn.py", id), range(3))
    assert not any(array.any() for array in load_file("output/model_init.safetensors").values())
