"""docs/sites.md, as it stands."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ROOT, run
from hospitals import read
from PIL import Image


def make_site(name, diagnoses, random):
    """Each patient has two pictures, and some show little."""
    rows = ["file,patient,age,diagnosis"]
    for index in [*range(2, 242), *range(300, 372)]:
        kind = diagnoses[index // 2 % len(diagnoses)]
        if index % 2 == 0:
            age, strength = random.integers(30, 85), 60 if index == 300 else random.uniform(0, 30)
        y, x = np.mgrid[:64, :64] * random.uniform(0.3, 0.6)
        shape = {"clear": 0 * x, "streaked": np.sin(y), "spotted": np.sin(x) * np.sin(y)}[kind]
        pixels = (128 + strength * shape + random.normal(0, 25, (64, 64))).clip(0, 255)
        path = Path(name, "train" if index < 300 else "test", f"{index:04}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype("uint8")).save(path)
        rows.append(f"{path.name},{name}{index // 2},{age},{kind}")
    Path(name, "labels.csv").write_text("\n".join(rows))


def test_the_tutorial_for_sites(capsys):
    hub = pytest.importorskip("huggingface_hub")
    try:
        weights = hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as failure:
        pytest.skip(f"ResNet-18's weights cannot be had: {failure}")
    mirror = Path("mirror/timm/resnet18.a1_in1k/resolve/main").resolve()
    mirror.mkdir(parents=True)
    (mirror / "model.safetensors").symlink_to(weights)
    random, diagnoses = np.random.default_rng(0), ["spotted", "clear", "streaked"]
    for name in ("north", "east", "south"):
        make_site(name, diagnoses[: 2 if name == "south" else 3], random)

    text = (ROOT / "docs/sites.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    environment = os.environ | {"FEDAVG_MIRROR": Path("mirror").resolve().as_uri()}
    run("bash", "-ec", commands, env=environment)
    exec(*re.findall(r"```python\n(.*?)```", text, re.DOTALL), {})
    assert capsys.readouterr().out == "spotted\n"

    tables, final = Path("tables.tex").read_text(), read("together/metrics_final.json")
    for own, site in enumerate(final["sites"]):
        assert site["auc"] > 0.8
        assert re.search(rf"\n{own} & fedavg & 72 &.* {site['auc']:.4f} ", tables)
    entry = final["per_class"][1]
    figures = [100 * value for value in (entry["sensitivity"], *entry["intervals"]["sensitivity"])]
    assert "spotted & fedavg & 84 & {:.1f} ({:.1f}--{:.1f}) &".format(*figures) in tables
    assert "People & 360 & 108 & 468" in tables
    for caption in ("At thresholds", "Difference from", "for each person", "Cross-site (AUC)"):
        assert caption in tables
    for name in re.findall(r"`(\w+\.svg)`", text) + ["validation_auc.svg", "intensities.svg"]:
        assert ElementTree.parse(f"figures/{name}").findall("{*}polyline")
