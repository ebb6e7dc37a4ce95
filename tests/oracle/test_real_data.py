"""A short run on CIFAR-10. FEDAVG_CIFAR10 names an archive of its pictures."""

import os

import pytest
import torch
from helpers import run_json, write_config
from pictures import normalized, read_split
from reference import make_model
from safetensors.torch import load_file


@pytest.mark.skipif("FEDAVG_CIFAR10" not in os.environ, reason="FEDAVG_CIFAR10 is not set")
def test_pytorch_scores_the_final_model_alike():
    write_config(data_path=os.environ["FEDAVG_CIFAR10"], shared_dir="output", num_epochs=2)
    metrics = run_json("fedavg_launch")
    model = make_model("SimpleCNN").eval()
    model.load_state_dict(load_file("output/model_final.safetensors"), strict=True)
    pixels, labels = read_split(os.environ["FEDAVG_CIFAR10"], "test")
    with torch.no_grad():
        chosen = torch.cat([model(normalized(batch)).argmax(1) for batch in pixels.split(100)])
    assert metrics["accuracy"] > 0.45
    assert float((chosen == labels).double().mean()) == pytest.approx(
        metrics["accuracy"], abs=0.001
    )
