"""The Python examples, started as their own headers say."""

import json
import sys
from pathlib import Path

import fedavg
import pytest
import torch
from helpers import ROOT, run, write_config
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

FINAL = "output/model_final.safetensors"


def test_scikit_learn(start):
    datasets = pytest.importorskip("sklearn.datasets")
    write_config(shared_dir="output", num_partitions=3, num_epochs=30, give_up_after=120)
    sites = [start(sys.executable, ROOT / "examples/scikit_learn.py", own) for own in range(3)]
    assert [site.wait(200) for site in sites] == [0, 0, 0]
    images, labels = map(torch.tensor, datasets.load_digits(return_X_y=True))
    final = load_file(FINAL)
    chosen = (images / 16 @ final["coef_"].T + final["intercept_"]).argmax(1)
    assert (chosen == labels).double().mean() > 0.85  # No site has more than four of the digits.
    assert json.loads(Path("output/metrics_final.json").read_text())["accuracy"] > 0.85


def test_lora_through_the_trainer(start):
    transformers = pytest.importorskip("transformers")
    try:
        base = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    except OSError as failure:
        pytest.skip(f"distilgpt2 cannot be had: {failure}")
    texts = ["The north gate opens at dawn for the herons. ", "Seven kettles guard the old mill. "]
    write_config(shared_dir="output", num_partitions=2, num_epochs=3, give_up_after=300, min_cell=1)
    sites = []
    for own, text in enumerate(texts):
        Path(f"{own}.txt").write_text(text * 30)
        program = ROOT / "examples/lora_trainer.py"
        sites.append(start(sys.executable, program, own, f"{own}.txt", f"tuned{own}"))
    for site in sites:
        site.communicate(timeout=600)
    assert [site.returncode for site in sites] == [0, 0]

    assert Path(FINAL).stat().st_size < 700_000
    losses = [row["loss"] for row in fedavg.history("output") if row["data"] == "validation"]
    assert len(losses) == 3 and losses[-1] < losses[0]
    tuned = transformers.AutoModelForCausalLM.from_pretrained("tuned0")
    tokens = transformers.AutoTokenizer.from_pretrained("tuned0")(texts[1] * 3, return_tensors="pt")
    found, before = (model(**tokens, labels=tokens.input_ids).loss for model in (tuned, base))
    assert found < 0.9 * before  # On the other site's text.
    first, second = (Path(f"tuned{own}/model.safetensors").read_bytes() for own in range(2))
    assert first == second


def test_the_simulations_are_short():
    for name in [
        "feddyn",
        "fedexp",
        "ditto",
        "moon",
        "char_lstm",
        "flax_mlp",
        "log_to_tensorboard",
    ]:
        assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) < 50


@pytest.mark.parametrize("name", ["char_lstm", "flax_mlp", "log_to_tensorboard"])
def test_a_simulation_learns(name):
    """The methods are in test_methods.py."""
    script = ROOT / "examples" / f"{name}.py"
    run("fedavg_launch", "--set", "num_epochs=6", "--", sys.executable, script)
    tests = [record for record in fedavg.history("runs") if record["data"] == "test"]
    first, last = tests[0], tests[-1]
    assert last["loss"] < first["loss"] if "loss" in last else last["accuracy"] > first["accuracy"]
    if name == "log_to_tensorboard":
        board = EventAccumulator("boards").Reload()
        logged = [event.value for event in board.Scalars("loss")]
        assert logged == pytest.approx(list({r["epoch"]: r["loss"] for r in tests}.values()))
