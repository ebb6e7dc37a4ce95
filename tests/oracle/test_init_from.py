"""Starting from weights that were trained on other classes, or with other preprocessing."""

import json
from pathlib import Path

import pytest
import torch
import yaml
from helpers import run, write_config
from PIL import Image
from reference import make_model
from safetensors.torch import load_file, save_file

BODY = [{"conv": {"channels": 3}}, "relu", "global_avg_pool", "flatten"]
LINEAR = [*BODY, "linear"]
NORMALIZED = {"normalize_mean": "0.5", "normalize_std": "0.5"}


def start(classes, folder="output", status=0, **keys):
    """Runs a job on these classes, and gives its initial model and all that it said."""
    for name in classes:
        Path(f"{folder}_data/{name}").mkdir(parents=True)
        for shade in range(4):
            Image.new("RGB", (8, 8), (shade, ord(name), 0)).save(
                f"{folder}_data/{name}/{shade}.png"
            )
    usual = {"model_name": "custom", "layers": LINEAR, "image_size": 8, "num_partitions": 2}
    write_config(data_path=f"{folder}_data", shared_dir=folder, num_epochs=1, **usual | keys)
    said = run("sh", "-c", "fedavg_launch 2>&1", status=status)
    return load_file(f"{folder}/model_init.safetensors") if status == 0 else None, said


def save_weights(classes, layers=LINEAR, recorded=None):
    state = make_model("custom", len(classes), 8, layers).state_dict()
    for tensor in state.values():
        if tensor.is_floating_point():
            tensor.uniform_(1, 2)
    save_file(
        state,
        "weights.safetensors",
        dict.fromkeys(NORMALIZED, "[0.5, 0.5, 0.5]")
        | {"classes": json.dumps(list(recorded or classes))},
    )
    return state


@pytest.mark.parametrize("layers", [LINEAR, [*LINEAR, "batch_norm"]])
@pytest.mark.parametrize(
    ("theirs", "ours", "words"),
    [
        ("abc", "bcd", "Matched: 2 (b, c). New: 1 (d)"),
        ("cab", "abc", "Matched: 3 (a, b, c). New: none"),
        ("dxbyz", "abd", "Matched: 2 (b, d). New: 1 (a)"),
        ("xyz", "abc", "Matched: none. New: 3 (a, b, c)"),
        ("lb", "abcdefghijklm", "New: 11 (a, c, d, e, f, g, h, i, j, k, ...)"),
    ],
)
def test_the_head_is_matched_by_class_name(theirs, ours, words, layers):
    state = save_weights(theirs, layers)
    fresh, _ = start(ours, "fresh", layers=layers)
    found, said = start(ours, layers=layers, init_from="weights.safetensors")
    for key, tensor in state.items():
        if not key.startswith("0.") and tensor.dim() > 0:
            rows = dict(zip(ours, fresh[key], strict=True)) | dict(zip(theirs, tensor, strict=True))
            tensor = torch.stack([rows[name] for name in ours])
        assert torch.equal(found[key], tensor), key
    assert words in said


@pytest.mark.parametrize("recorded", ["abc", "ba"])
def test_the_same_classes_or_a_stale_list_change_nothing(recorded):
    state = save_weights("abc", recorded=recorded)
    found, said = start("abc", init_from="weights.safetensors")
    assert all(torch.equal(found[key], state[key]) for key in state)
    assert "weights.safetensors" not in said


def test_other_preprocessing_in_the_config_is_named_with_the_keys_that_match_it():
    start("abc", "first", normalize_mean=[0.485, 0.456, 0.406], normalize_std=0.25, image_size=6)
    run("fedavg_convert", "first/model_final.safetensors", "first.pth")
    _, said = start("abc", init_from="first.pth", **NORMALIZED)
    settings = {
        "normalize_mean: [0.485, 0.456, 0.406]": "[0.5, 0.5, 0.5]",
        "normalize_std: [0.25, 0.25, 0.25]": "[0.5, 0.5, 0.5]",
        "image_size: 6": "8",
    }
    assert ", ".join(f"{theirs} (here {ours})" for theirs, ours in settings.items()) in said
    _, said = start("abc", "matched", init_from="first.pth", **yaml.safe_load("\n".join(settings)))
    assert "first.pth" not in said


def test_weights_that_do_not_fit_say_their_image_size():
    layers = ["flatten", "linear"]
    start("ab", "first", layers=layers, image_size=6)
    _, said = start("ab", status=2, layers=layers, init_from="first/model_final.safetensors")
    assert "does not fit custom" in said and "image_size: 6 (here 8)" in said


def test_a_lightning_checkpoint_is_taken():
    state = save_weights("abc")
    saved = {"epoch": 1, "state_dict": {f"model.{key}": value for key, value in state.items()}}
    torch.save(saved, "last.ckpt")
    found, _ = start("abc", init_from="last.ckpt")
    assert all(torch.equal(found[key], state[key]) for key in state)


def test_shards_are_taken():
    state = save_weights("abc")
    for key, tensor in state.items():
        save_file({key: tensor}, key)
    Path("index.json").write_text(json.dumps({"weight_map": {key: key for key in state}}))
    found, _ = start("abc", init_from="index.json")
    assert all(torch.equal(found[key], state[key]) for key in state)
