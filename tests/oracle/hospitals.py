"""Three unlike sites with patients, and their scores as scikit-learn has them."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from helpers import run, side_by_side, write_config
from PIL import Image
from scipy import special
from sklearn import calibration, metrics
from test_privacy import make_roster

CLASSES = ["benign", "malignant", "normal"]
# For each site: the patients of each class in a split, its pictures' side, and their brightness.
SITES = [((14, 8, 20), 12, 0), ((6, 22, 9), 40, 25), ((25, 0, 7), 70, -20)]


def write_site(id, patients, side, shift, rng):
    rows = []
    for split in ("train", "val", "test"):
        Path(f"data{id}", split).mkdir(parents=True)
        for label, count in enumerate(patients):
            for _ in range(count):
                patient, age = f"p{len(rows)}", rng.integers(20, 90)
                colour = 110 + shift + 25 * np.eye(3)[label] + rng.normal(0, 12, 3)
                for _ in range(rng.integers(1, 5)):
                    size = side + rng.integers(0, 9), side
                    pixels = rng.normal(colour + rng.normal(0, 6, 3), 30, (*size, 3))
                    name = f"{split}/{len(rows)}.png"
                    Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(f"data{id}/{name}")
                    dose = rng.normal(1e-3, 1e-4) if rng.random() < 0.8 else None
                    rows.append([name, patient, CLASSES[label], age, dose, "left"])
    columns = ["file", "patient", "diagnosis", "age", "dose", "side"]
    pandas.DataFrame(rows, columns=columns).to_csv(f"data{id}/labels.csv", index=False)


def write_hospitals(sites=SITES, masked=False, **keys):
    rng = np.random.default_rng(0)
    for id, site in enumerate(sites):
        write_site(id, *site, rng)
    make_roster(len(sites))
    keys = {"num_partitions": len(sites), "num_epochs": 2, "learning_rate": 0.01} | keys
    keys |= {"secure_aggregation": True, "roster": "roster"} if masked else {}
    keys |= {"model_name": "custom", "layers": ["flatten", "linear"], "image_size": 4}
    keys |= {"label_column": "diagnosis"}
    write_config(shared_dir="run", partition="own", classes=CLASSES, batch_size=16, **keys)


def site_options(id):
    return ["--id", id, f"--set=data_path=data{id}", f"--set=private_dir=site{id}"]


def at_all_sites(*command, ids=range(3), status=0):
    return side_by_side(lambda id: run(*command, *site_options(id), status=status), ids)


def read(path):
    return json.loads(Path(path).read_text())


def joined_labels(ids=range(3)):
    tables = [pandas.read_csv(f"data{id}/labels.csv").assign(site=id) for id in ids]
    rows = pandas.concat(tables, ignore_index=True)
    return rows.assign(
        patient=rows.site.astype(str) + rows.patient, split=rows.file.str.split("/").str[0]
    )


def by_patient(scores, truths, patients):
    keys = [f"{patient} {truth}" for patient, truth in zip(patients, truths, strict=True)]
    return [pandas.DataFrame(each).groupby(keys).mean().to_numpy() for each in (scores, truths)]


def rates(truth, called):
    (neither, false), (missed, right) = metrics.confusion_matrix(truth, called, labels=[0, 1])
    parts = {"sensitivity": (right, missed), "specificity": (neither, false)}
    parts |= {"ppv": (right, false), "npv": (neither, missed)}
    return {key: a / (a + b) if a + b else None for key, (a, b) in parts.items()}


def check_figures(found, expected):
    for key, value in expected.items():
        assert found[key] == (value and pytest.approx(value, abs=1e-12)), key
        if value is not None:
            low, high = found["intervals"][key]
            assert 0 <= low <= found[key] <= high <= 1 and high - low > 1e-3, key


def binned(scores):
    """Under masks a calibration's bins and a threshold go by the lower edge of a score's bin."""
    if "secure_aggregation" not in Path("config.yml").read_text():
        return scores
    step = np.arcsinh(1000) / 2**14
    return special.expit(np.sinh(np.floor(np.arcsinh(special.logit(scores)) / step) * step) + 1e-12)


def check_curves(curves, truth, scores):
    fpr, tpr, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    precision, recall, _ = metrics.precision_recall_curve(truth, scores)
    for key, points in {"roc": (fpr, tpr), "precision_recall": (recall, precision)}.items():
        apart = abs(np.array(curves[key])[:, :, None] - np.array(points)[:, None]).sum(0)
        assert apart.min(1).max() < 2e-4, key
    assert np.trapezoid(*curves["roc"][::-1]) == pytest.approx(metrics.auc(fpr, tpr), abs=0.005)
    observed, predicted = calibration.calibration_curve(truth, binned(scores), n_bins=10)
    assert curves["calibration"][0] == pytest.approx(predicted, abs=2e-3)
    assert curves["calibration"][1] == pytest.approx(observed, abs=1e-4)


def check_scores(found, test, validation=None, is_multilabel=False):
    """Each kind of data is (scores, truths), with a column for each class."""
    scores, truths = test
    called = scores > 0.5 if is_multilabel else scores.argmax(1)[:, None] == range(scores.shape[1])
    assert found["pictures"] == len(scores)
    if not is_multilabel:
        pair = truths.argmax(1), scores.argmax(1)
        assert found["confusion_matrix"] == metrics.confusion_matrix(*pair).tolist()
        wanted = {"accuracy": metrics.accuracy_score(*pair)}
        check_figures(found, wanted | {"balanced_accuracy": metrics.balanced_accuracy_score(*pair)})
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(truths, scores), abs=0.002)
    for label, entry in enumerate(found["per_class"]):
        truth, own = truths[:, label], scores[:, label]
        check_figures(entry, rates(truth, called[:, label]))
        assert entry["auc"] == pytest.approx(metrics.roc_auc_score(truth, own), abs=0.002)
        wanted = metrics.average_precision_score(truth, own)
        assert entry["average_precision"] == pytest.approx(wanted, abs=0.002)
        assert entry["intervals"].keys() >= {"auc", "average_precision"}
        if len(own) < 1000:
            check_curves(entry["curves"], truth, own)
        assert ("threshold" in entry) == (validation is not None)
        if validation:
            check_figures(entry["at_threshold"], rates(truth, own >= entry["threshold"]))
            own, truth = binned(validation[0][:, label]), validation[1][:, label]
            fpr, tpr, _ = metrics.roc_curve(truth, own)
            chosen = rates(truth, own >= entry["threshold"])
            gain = chosen["sensitivity"] + chosen["specificity"] - 1
            assert gain == pytest.approx(max(tpr - fpr), abs=0.002)
