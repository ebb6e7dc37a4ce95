"""The figures of the other tasks at three sites, against scikit-learn and MONAI."""

import csv
import json
from pathlib import Path

import fedavg
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import run, run_json, side_by_side, write_config
from monai.losses import DiceCELoss
from monai.metrics import DiceMetric
from safetensors.torch import load_file
from sklearn import metrics
from torch import nn

IGNORED = 255


class Multilabel:
    task, headline, said = "multilabel", "auc", "Test AUC"

    def model(self):
        return nn.Linear(4, 3)

    def draw(self, site, count):
        x = torch.randn(count, 4) + site / 2
        y = x[:, :3] + torch.randn(count, 3) > 0.5
        y[:, 2] &= site > 0  # The first site never has this label.
        return x, y.to(torch.uint8)

    def figures(self, outputs, y):
        each = metrics.precision_recall_fscore_support(
            y, outputs > 0, average=None, zero_division=0
        )
        auc = [
            metrics.roc_auc_score(y[:, k], outputs[:, k]) if y[:, k].any() else np.nan
            for k in range(3)
        ]
        loss = F.binary_cross_entropy_with_logits(outputs, y.double())
        return loss, {"precision": each[0], "recall": each[1], "f1": each[2], "auc": auc}


class Regression:
    task, headline, said = "regression", "mse", "Test MSE"

    def model(self):
        return nn.Linear(4, 3)

    def draw(self, site, count):
        """The targets' means differ by site, and their sizes by thirteen orders."""
        x = torch.randn(count, 4) + 2 * site
        return x, (x[:, :3] + torch.randn(count, 3)) * torch.tensor([1, -1e8, 1e-5])

    def figures(self, outputs, y):
        scores = {
            "mse": metrics.mean_squared_error,
            "mae": metrics.mean_absolute_error,
            "r2": metrics.r2_score,
        }
        y = y.double()
        each = {key: score(y, outputs, multioutput="raw_values") for key, score in scores.items()}
        return F.mse_loss(outputs, y), each


class Segmentation:
    task, headline, said = "segmentation", "dice", "Test Dice"

    def __init__(self, channels):
        self.channels, self.classes = channels, max(channels, 2)

    def model(self):
        return nn.Conv2d(1, self.channels, 3, padding=1)

    def draw(self, site, count):
        """Each site has another share of empty masks, and every last row is ignored."""
        x = torch.randn(count, 1, 6, 9)
        noisy = x[:, 0] + torch.randn(count, 6, 9) * (site + 1) / 3
        y = (noisy > 0.5).long() + (self.classes - 1) * (noisy < -0.5) * (self.classes > 2)
        y[:: site + 2] = 0
        y[:, -1] = IGNORED
        return x, y.to(torch.uint8)

    def figures(self, outputs, y):
        outputs, y = outputs[:, :, :-1], y[:, None, :-1].long()
        many = self.channels > 1
        chosen = outputs.argmax(1, keepdim=True) if many else (outputs > 0).long()
        dice = DiceMetric(reduction="mean_batch", num_classes=self.classes)
        dice(chosen, y)
        loss = DiceCELoss(sigmoid=not many, softmax=many, to_onehot_y=many)(outputs, y)
        return loss, {"dice": dice.aggregate().numpy()}


def read(path):
    return json.loads(Path(path).read_text())


def prepare(case, **keys):
    """Gives each site's test data."""
    torch.manual_seed(0)
    tests = [case.draw(site, 25 + 20 * site) for site in range(3)]
    for site, test in enumerate(tests):
        splits = {"train": case.draw(site, 64), "val": case.draw(site, 20), "test": test}
        arrays = {f"{'xy'[i]}_{name}": splits[name][i].numpy() for name in splits for i in (0, 1)}
        np.savez(f"{site}.npz", **arrays)
    fedavg.export(case.model(), tests[0][0], "net.safetensors")
    names = [str(index) for index in range(getattr(case, "classes", 3))]
    keys |= {"task": case.task, "model_path": "net.safetensors", "partition": "own"}
    keys |= {"num_partitions": 3, "num_epochs": 2, "batch_size": 8, "learning_rate": 0.05}
    write_config(**keys, classes=names, precision="float32", threads=1, give_up_after=60)
    return tests


def train():
    def site(own):
        keys = [f"--set=data_path={own}.npz", f"--set=private_dir=site{own}"]
        return run("fedavg_worker", "--id", own, *keys)

    return side_by_side(site, range(3))


def check(case, found, tests, path="output/model_final.safetensors"):
    model = case.model().double()
    model.load_state_dict(load_file(path))
    x, y = (torch.cat(parts) for parts in zip(*tests, strict=True))
    outputs = model(x.double()).detach()
    loss, figures = case.figures(outputs, y)
    assert found["loss"] == pytest.approx(float(loss), rel=1e-5)
    # A mean leaves out the background, and a label that neither occurs nor is predicted.
    counted = slice(case.task == "segmentation", None)
    if case.task == "multilabel":
        counted = (y.bool() | (outputs > 0)).any(0).numpy()
    for key, each in figures.items():
        tolerance = {"abs": 1e-3} if key == "auc" else {"rel": 1e-5, "abs": 0}  # Bins blur it.
        assert found[key] == pytest.approx(np.nanmean(np.array(each)[counted]), **tolerance), key
        if "classes" in found:
            ours = [np.nan if entry[key] is None else entry[key] for entry in found["classes"]]
            assert ours == pytest.approx(list(each), nan_ok=True, **tolerance), key


CASES = [Multilabel(), Regression(), Segmentation(1), Segmentation(3)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.task)
def test_figures_by_site_pooled_and_across_sites(case):
    tests = prepare(case, cross_site=True, keep_rounds="all", record_steps=True, patience=5)
    said = train()
    final = read("output/metrics_final.json")
    check(case, final, tests)
    for site, scores in enumerate(final["sites"]):
        check(case, scores, [tests[site]])
    (report,) = run_json("fedavg_report", "output", "--private-dir", "site0")
    assert len(report["cross_site"]) == 9
    for cell in report["cross_site"]:
        check(case, cell, [tests[cell["worker"]]], f"output/model_{cell['model']}_1.safetensors")
    assert Path("output/model_best.safetensors").exists()
    assert run_json("fedavg_status", "output")["test"][case.headline] == final[case.headline]

    run("fedavg_report", "output", "-o", "report.html", "--csv", "report.csv")
    with open("report.csv") as file:
        (row,) = (row for row in csv.DictReader(file) if row["data"] == "test")
    assert float(row[case.headline]) == pytest.approx(final[case.headline])
    assert case.said in said[0] and not row["accuracy"]
    files = [Path("report.html"), *Path("output").glob("metrics*"), *Path().rglob("*.jsonl")]
    shown = [*said, run("fedavg_report", "output"), run("fedavg_status", "output")]
    for text in shown + [path.read_text() for path in files]:
        assert "accuracy" not in text.lower() and "class_counts" not in text
        assert "never predicts" not in text


@pytest.mark.parametrize("case", CASES[:3], ids=lambda case: case.task)
def test_masked_figures_are_those_of_the_joined_data(case):
    keys = [f"{own} {run('fedavg_privacy', 'keygen', f'site{own}')}" for own in range(3)]
    Path("roster").write_text("".join(keys))
    tests = prepare(case, roster="roster", secure_aggregation=True)
    train()
    final = read("output/metrics_final.json")
    check(case, final, tests)
    assert final["sites"] == [{"worker": own} for own in range(3)]
    assert read("output/metrics_0.json")["samples"] == 60
    assert read("output/metrics_0.json")[case.headline] > 0
