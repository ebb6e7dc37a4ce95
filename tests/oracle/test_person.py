"""privacy: person, in whole runs of the engine."""

import json
import shutil
from pathlib import Path

import fedavg
import numpy
import pytest
import torch
from helpers import error, run, run_json, write_config
from opacus.accountants import RDPAccountant
from PIL import Image
from reference import make_model
from safetensors import safe_open
from safetensors.torch import load_file
from test_privacy import assert_standard_normal, flat, make_key
from torch import nn

# Its layers' norms are found in each of the ways: by gradients, Gram matrices and outer products.
LAYERS = [
    {"conv": {"channels": 40, "kernel": 3, "stride": 2}},
    "group_norm",
    "tanh",
    {"conv": {"channels": 64, "kernel": 3, "padding": 1}},
    "tanh",
    "flatten",
    "linear",
]
SIZES = [1, 1, 2, 3, 5, 5, 8, 8, 7, 9, 17, 40, 2]  # Some share a pass, and one needs two.
KEYS = {"model_name": "custom", "layers": LAYERS, "image_size": 8, "num_partitions": 1}
KEYS |= {"optimizer": "sgd", "learning_rate": 1, "keep_rounds": "all", "validation_fraction": 0}
KEYS |= {"privacy": "person", "private_dir": "private", "data_path": "data", "num_epochs": 1}
KEYS |= {"shared_dir": "output"}


def write_patients(folder, without=None):
    """Gives each one's pictures and labels. Their files are not in the order of the patients."""
    rng, rows, patients = numpy.random.default_rng(0), ["file,label,patient"], []
    names = iter(rng.permutation(sum(SIZES)))
    Path(folder).mkdir()
    for patient, size in enumerate(SIZES):
        pictures, labels = rng.integers(0, 256, (size, 8, 8, 3), "uint8"), rng.integers(0, 2, size)
        for picture, label, name in zip(pictures, labels, names, strict=False):
            if patient != without:
                Image.fromarray(picture).save(f"{folder}/{name}.png")
                rows.append(f"{name}.png,{'ab'[label]},p{patient}")
        inputs = torch.tensor(pictures).permute(0, 3, 1, 2).double() / 127.5 - 1
        patients.append((inputs, torch.tensor(labels)))
    Path(folder, "labels.csv").write_text("\n".join(rows))
    return patients


def gradients(patients, start):
    model = make_model("custom", 2, 8, LAYERS).double()
    model.load_state_dict(start)
    for inputs, labels in patients:
        loss = nn.functional.cross_entropy(model(inputs), labels, reduction="sum")
        yield torch.cat([g.flatten() for g in torch.autograd.grad(loss, model.parameters())])


def noised_sum(folder, batch):
    names = [name for name, _ in make_model("custom", 2, 8, LAYERS).named_parameters()]
    start, end = (load_file(f"{folder}/model_{name}.safetensors") for name in ("init", "0_0"))
    return (flat(start, names) - flat(end, names)) * batch, start


def test_removing_a_patient_takes_their_clipped_gradient_out_of_the_sum(same_secrets):
    """Everyone is drawn, and the noise is the same."""
    clip, noise, batch = 12, 0.1, 128
    patients = write_patients("data")
    make_key("key", 1)
    write_config(**KEYS, privacy_noise=noise, privacy_clip=clip, batch_size=batch)

    def train(name):
        shutil.copytree("key", f"{name}_key")
        keys = [f"data_path={name}", f"shared_dir={name}_run", f"private_dir={name}_key"]
        run("fedavg_worker", "--id", 0, *(f"--set={key}" for key in keys))
        return noised_sum(f"{name}_run", batch)

    whole, start = train("data")
    own = list(gradients(patients, start))
    assert min(g.norm() for g in own) < clip < max(g.norm() for g in own) / 2
    clipped = [g * min(1, clip / g.norm()) for g in own]
    assert_standard_normal((whole - sum(clipped)) / (noise * clip))
    for patient, wanted in enumerate(clipped):
        write_patients(f"without{patient}", patient)
        change = whole - train(f"without{patient}")[0]
        assert error(change, wanted) < 1e-4 and change.norm() <= clip * (1 + 1e-5)


def test_epsilon_is_opacuss_at_the_rate_of_one_example():
    write_patients("data")
    write_config(**KEYS | {"num_epochs": 3}, privacy_epsilon=4, batch_size=20)
    planned = run_json("fedavg_privacy", "budget", "-c", "config.yml")
    run("fedavg_worker", "--id", 0)
    (account,) = json.loads(Path("private/ledger/0.json").read_text())["runs"].values()
    accountant = RDPAccountant()
    accountant.history = [(account["noise"], 20 / sum(SIZES), 3 * 6)]
    with safe_open("output/model_final.safetensors", "pt") as file:
        stated = float(file.metadata()["epsilon"])
    assert stated == pytest.approx(accountant.get_epsilon(1e-5), rel=1e-3) and stated <= 4
    assert planned["epsilon"] == pytest.approx(stated) and "one person" in planned["guarantee"]
    keys = ["--set=privacy=example", "--set=shared_dir=other"]
    assert "cannot be added" in run("fedavg_worker", "--id", 0, *keys, status=2)


def test_it_is_refused_where_nobody_knows_the_people():
    write_patients("data")
    write_config(**KEYS, privacy_epsilon=4)
    said = run("fedavg_worker", "--id", 0, "--set=group_column=none", status=2)
    assert "set group_column" in said
    with pytest.raises(fedavg.Error, match="privacy: person"):
        fedavg.Worker(nn.Linear(2, 2), id=0)
    assert not Path("output").exists()
