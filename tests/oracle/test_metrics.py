"""Scores and predictions, against PyTorch."""

import json
from pathlib import Path

import pytest
import torch
from helpers import ROOT, read_pack, run, run_json, write_config
from pictures import normalized
from PIL import Image
from reference import make_model
from safetensors.torch import load_file


@pytest.mark.parametrize("mirrored", [False, True])
def test_the_manuals_snippet_predicts_as_fedavg_eval_does(mirrored):
    run("fedavg_data", "generate", "data.tar", "--pictures", 200)
    write_config(data_path="data.tar", num_partitions=1, num_epochs=1, normalize_std=0.25)
    run("fedavg_launch", "--set", f"score_mirrored={mirrored}")
    picture = Image.fromarray(read_pack("data.tar")[0][0].permute(1, 2, 0).numpy())
    picture.resize((50, 40)).save("image.jpg")
    names = {}
    exec((ROOT / "docs/pytorch.md").read_text().split("```python")[1].split("```")[0], names)
    top = run_json("fedavg_eval", "output/model_final.safetensors", "image.jpg")[0]["top"][0]
    assert top["class"] == names["classes"][names["probabilities"].argmax()]
    assert top["probability"] == pytest.approx(names["probabilities"].max().item(), rel=1e-3)


@pytest.mark.parametrize("mirrored", [False, True])
def test_metrics_and_top_classes_agree_with_pytorch(mirrored):
    run("fedavg_data", "generate", "data.tar", "--pictures", 400)
    write_config(data_path="data.tar", num_partitions=2, num_epochs=1, score_mirrored=mirrored)
    run("fedavg_launch")
    model = make_model("SimpleCNN").eval()
    model.load_state_dict(load_file("output/model_final.safetensors"), strict=True)
    pixels, labels = read_pack("data.tar", "test")
    logits = model(normalized(pixels)).detach()
    if mirrored:
        logits = (logits + model(normalized(pixels).flip(3)).detach()) / 2
    confusion = torch.bincount(10 * labels + logits.argmax(1), minlength=100).view(10, 10)
    metrics = json.loads(Path("output/metrics_final.json").read_text())
    assert metrics["confusion_matrix"] == confusion.tolist()
    right, chosen, present = confusion.diag(), confusion.sum(0), confusion.sum(1)
    wanted = {
        "loss": torch.nn.functional.cross_entropy(logits, labels),
        "precision": (right / chosen).nan_to_num().mean(),
        "recall": (right / present).mean(),
        "f1": (2 * right / (chosen + present)).mean(),
    }
    for key, value in wanted.items():
        assert metrics[key] == pytest.approx(float(value), rel=1e-4), key

    Image.fromarray(pixels[0].permute(1, 2, 0).numpy()).save("one.png")
    top = run_json("fedavg_eval", "output/model_final.safetensors", "one.png")[0]["top"]
    probabilities, classes = logits[0].softmax(0).topk(3)
    assert [entry["class"] for entry in top] == [f"stripes{index}" for index in classes]
    assert [entry["probability"] for entry in top] == pytest.approx(
        probabilities.tolist(), rel=1e-4
    )
