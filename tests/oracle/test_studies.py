"""A study whose trainer is a site's own Python."""

import sys
from pathlib import Path

import fedavg
import yaml
from helpers import run

TRAINER = """
import fedavg, numpy
model = {"0.weight": numpy.zeros((2, 192), "f"), "0.bias": numpy.zeros(2, "f")}
assert fedavg.settings()["data_path"].endswith("data.tar")
with fedavg.Worker(model, evaluate=lambda: {"samples": 1, "loss": 7}) as worker:
    for _ in worker.epochs(samples=1):
        model["0.bias"] += 1
"""


def test_a_trainer_goes_on_from_the_engines_model_and_python_reads_the_run(monkeypatch):
    run("fedavg_data", "generate", "data.tar", "--pictures=40", "--classes=2", "--size=8")
    Path("roster.txt").write_text(run("fedavg_site", "init", "north", "--name", "north"))
    policy = {"name": "north", "address": "../store", "roster": "../roster.txt", "approve": "auto"}
    policy |= {"submitters": ["north"], "data": {"chest": {"data_path": "../data.tar"}}}
    policy |= {"trainers": {"mine": [sys.executable, "-c", TRAINER]}}
    Path("north/policy.yml").write_text(yaml.safe_dump(policy))
    common = {"data": "chest", "classes": ["stripes0", "stripes1"], "num_epochs": 2}
    first = "store/engine/model_final.safetensors"
    for study in (
        {"name": "engine", "image_size": 8, "model_name": "custom", "layers": ["linear"]},
        {"name": "python", "trainer": "mine", "init_from": first},
    ):
        Path("study.yml").write_text(yaml.safe_dump(common | study))
        run("fedavg_site", "submit", "north", "study.yml")
        run("fedavg_site", "run", "north", "--once")
    monkeypatch.setenv("FEDAVG_PRIVATE_DIR", "north")
    before, after = fedavg.load(first), fedavg.load("store/python/model_final.safetensors")
    assert (after["0.weight"] == before["0.weight"]).all()
    assert abs(after["0.bias"] - before["0.bias"] - 2).max() < 1e-6
    assert fedavg.history("store/python")[-1]["loss"] == 7
