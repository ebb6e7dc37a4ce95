"""The engine's models and data in PyTorch."""

import json
import re
from pathlib import Path

import fedavg
import numpy as np
import pytest
import torch
from helpers import ROOT, read_pack, run, run_json, write_config
from pictures import normalized
from PIL import Image
from reference import make_model
from test_engine import EVERY_LAYER

LAYERS = [{"conv": {"channels": 8}}, "batch_norm", "relu", "flatten", "linear"]
FINAL = "output/model_final.safetensors"


def train(**keys):
    run("fedavg_data", "generate", "data.tar", "--pictures", 600, "--classes", 3, "--size", 8)
    keys |= {"model_name": "custom", "layers": LAYERS, "image_size": 8, "num_epochs": 2}
    write_config(data_path="data.tar", num_partitions=2, validation_fraction=0.1, **keys)
    run("fedavg_launch")


@pytest.mark.parametrize("mirrored", [False, True])
def test_load_model_and_dataset_give_the_engines_test_loss(mirrored):
    train(score_mirrored=mirrored, normalize_mean=0.3)
    module, _, classes = fedavg.load_model(FINAL)
    data = fedavg.Dataset("config.yml", 0, "test")
    images, labels = torch.utils.data.default_collate([data[i] for i in range(len(data))])
    loss = torch.nn.functional.cross_entropy(module(images), labels).item()
    recorded = json.loads(Path("output/metrics_final.json").read_text())
    assert loss == pytest.approx(recorded["loss"], rel=1e-4) and classes == data.classes
    assert [row["data"] for row in fedavg.history("output")].count("training") == 4


def test_a_dataset_is_the_workers_partition():
    train(partition="dirichlet")
    pixels, labels = read_pack("data.tar")
    parts = run_json("fedavg_data", "partitions", "--indices")["parts"]
    for part, own, split in zip(parts, [0, 1, 1], ["train", "train", "validation"], strict=True):
        data, indices = fedavg.Dataset("config.yml", own, split), sorted(part["indices"])
        assert data.targets == labels[indices].tolist()
        torch.testing.assert_close(data[5][0], normalized(pixels[indices])[5])


def test_preprocess_turns_a_photo_as_the_engine_does():
    train()
    exif = Image.Exif()
    exif[0x112] = 6
    pixels = read_pack("data.tar")[0][0].permute(1, 2, 0).numpy()
    Image.fromarray(np.rot90(pixels)).resize((8, 12)).save("photo.jpg", exif=exif)
    module, preprocess, classes = fedavg.load_model(FINAL)
    found = module(preprocess("photo.jpg")[None]).softmax(1)[0]
    (wanted,) = run_json("fedavg_eval", FINAL, "photo.jpg")
    best = wanted["top"][0]
    assert found[classes.index(best["class"])].item() == pytest.approx(
        best["probability"], abs=2e-3
    )


def test_the_manuals_export_to_onnx():
    train(score_mirrored=True)
    Image.new("RGB", (20, 10), "red").save("image.jpg")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)
    names = {}
    exec(blocks[0] + blocks[1], names)
    batch = torch.randn(5, 3, 8, 8)
    (found,) = names["session"].run(None, {"images": batch.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), names["model"](batch))


def test_a_model_with_group_norm_says_so():
    run("fedavg_data", "generate", "data.tar", "--pictures", 100)
    keys = {"model_name": "Resnet18", "num_partitions": 2, "num_epochs": 1}
    write_config(data_path="data.tar", normalization="group", **keys)
    run("fedavg_launch")
    model, _, _ = fedavg.load_model("output/model_final.safetensors")
    assert isinstance(model.bn1, torch.nn.GroupNorm)
    pixels, labels = read_pack("data.tar", "test")
    loss = torch.nn.functional.cross_entropy(model((pixels / 255 - 0.5) / 0.5), labels)
    (scores,) = run_json("fedavg_eval", "output/model_final.safetensors", "data.tar")
    assert scores["loss"] == pytest.approx(loss.item(), rel=1e-3)
    write_config(data_path="data.tar", init_from="output/model_final.safetensors", **keys)
    assert "normalization: group (here batch)" in run("fedavg_worker", "--id", 0, status=2)
    write_config(data_path="data.tar", normalization="group")
    assert "In layers, write group_norm" in run("fedavg_worker", "--id", 0, status=2)


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_preprocess_fits_grey_oblongs_as_the_engine_does(fit):
    values = np.random.default_rng(0).integers(0, 256, (6, 23, 23, 3), dtype=np.uint8)
    for index, picture in enumerate(values):
        Path(f"set/train/{index % 2}").mkdir(parents=True, exist_ok=True)
        picture = picture[: 23 - 3 * index]
        Image.fromarray(picture).save(f"set/train/{index % 2}/{index}.png")
    keys = {"model_name": "custom", "layers": LAYERS, "channels": 1, "image_size": [7, 10]}
    write_config(data_path="set", num_partitions=1, num_epochs=1, fit=fit, **keys)
    run("fedavg_launch")
    model, preprocess, classes = fedavg.load_model(f"set/{FINAL}")
    paths = sorted(Path("set/train").glob("*/*.png"))
    for path, said in zip(paths, run_json("fedavg_eval", f"set/{FINAL}", *paths), strict=True):
        found, best = model(preprocess(path)[None]).softmax(1)[0], said["top"][0]
        assert found[classes.index(best["class"])].item() == pytest.approx(
            best["probability"], abs=2e-3
        )
    with pytest.raises(ValueError, match=r"takes a batch of \[1, 7, 10\]"):
        model(torch.zeros(1, 1, 10, 7))


@pytest.mark.parametrize(
    ("name", "layers"), [("SimpleCNN", None), ("enet0", None), ("custom", EVERY_LAYER)]
)
def test_a_rebuilt_model_trains_as_the_reference_does(name, layers):
    run("fedavg_data", "generate", "data.tar", "--pictures", 10)
    keys = {"model_name": name, "image_size": 24} | ({"layers": layers} if layers else {})
    write_config(data_path="data.tar", num_partitions=1, num_epochs=1, **keys)
    run("fedavg_launch")
    ours, theirs = fedavg.load_model(FINAL)[0], make_model(name, 10, 24, layers)
    theirs.load_state_dict(ours.state_dict(), strict=True)
    x = torch.randn(4, 3, 24, 24, dtype=torch.float64)
    for model in (ours, theirs):
        torch.manual_seed(0)  # Both then draw the same masks.
        model.double().train()(x).square().sum().backward()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(
        *(
            {key: weight.grad for key, weight in model.named_parameters()}
            for model in (ours, theirs)
        )
    )
