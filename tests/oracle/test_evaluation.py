"""Sites' figures, their pooling and the report, against scikit-learn and plain arithmetic."""

import csv
import json
import re
import shutil
import statistics
import xml.etree.ElementTree as xml
from pathlib import Path

import fedavg
import numpy as np
import pytest
import torch
from helpers import error, read_pack, run, run_json, side_by_side, write_config
from pictures import normalized
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from sklearn import metrics

LAYERS = [{"conv": {"channels": 4}}, "batch_norm", "relu", "flatten", "linear"]
TINY = {"model_name": "custom", "layers": LAYERS, "image_size": 8, "batch_size": 16}
TINY |= {"num_partitions": 3, "num_epochs": 2, "learning_rate": 0.0003, "give_up_after": 60}


def read(path):
    return json.loads(Path(path).read_text())


def generate(name, pictures=400, classes=4, seed=0):
    options = ["--pictures", pictures, "--classes", classes, "--size", 8, "--seed", seed]
    run("fedavg_data", "generate", name, *options)


def predict(model_path, data):
    model, _, _ = fedavg.load_model(model_path)
    pixels, labels = read_pack(data, "test")
    return model(normalized(pixels)).detach().double().softmax(1).numpy(), labels.numpy()


def class_aucs(probabilities, labels):
    return {k: metrics.roc_auc_score(labels == k, probabilities[:, k]) for k in set(labels)}


def check_counts(found, probabilities, labels):
    chosen = probabilities.argmax(1)
    wanted = {
        "accuracy": metrics.accuracy_score(labels, chosen),
        "balanced_accuracy": metrics.recall_score(
            labels, chosen, labels=np.unique(labels), average="macro"
        ),
        "f1": metrics.f1_score(labels, chosen, average="macro", zero_division=0),
        "loss": metrics.log_loss(labels, probabilities, labels=range(probabilities.shape[1])),
    }
    assert 0.1 < wanted["accuracy"] < 0.99  # Or many a wrong formula would do.
    assert {key: found[key] for key in wanted} == pytest.approx(wanted, rel=1e-5)


def train_sites(*options):
    def site(own):
        run("fedavg_worker", "--id", own, "--set", f"data_path={own}.tar", *options)

    side_by_side(site, range(3))


@pytest.fixture
def sites():
    for own in range(3):
        generate(f"{own}.tar", 200 + 150 * own, 4 if own else 3, own)
    keys = {"partition": "own", "classes": [f"stripes{label}" for label in range(4)]}
    write_config(**TINY, **keys, shared_dir="output", validation_fraction=0.2)


def test_each_sites_figures_and_the_pooled_ones(sites):
    train_sites()
    final = read("output/metrics_final.json")
    scored = [predict("output/model_final.safetensors", f"{own}.tar") for own in range(3)]
    for own, site in enumerate(final["sites"]):
        (alone,) = run_json("fedavg_eval", "output/model_final.safetensors", f"{own}.tar")
        for key in ("pictures", "loss", "accuracy", "auc", "balanced_accuracy", "confusion_matrix"):
            assert site[key] == alone[key]
        check_counts(site, *scored[own])
        assert site["auc"] == pytest.approx(statistics.mean(class_aucs(*scored[own]).values()))
    joined = [np.concatenate(parts) for parts in zip(*scored, strict=True)]
    check_counts(final, *joined)
    assert final["auc"] == pytest.approx(statistics.mean(class_aucs(*joined).values()), abs=1e-4)


def mask_sites():
    keys = [f"{own} {run('fedavg_privacy', 'keygen', f'site{own}')}" for own in range(3)]
    Path("roster").write_text("".join(keys))
    return {"roster": "roster", "secure_aggregation": True, "keep_rounds": "all"}


def test_masked_scores_are_pooled_and_no_sites_own_is_shared(sites):
    options = [f"--set={key}={value}" for key, value in mask_sites().items()]

    def site(own):
        own_keys = [f"--set=data_path={own}.tar", f"--set=private_dir=site{own}"]
        return run("fedavg_worker", "--id", own, *own_keys, *options)

    said = side_by_side(site, range(3))
    final = read("output/metrics_final.json")
    scored = [predict("output/model_final.safetensors", f"{own}.tar") for own in range(3)]
    check_counts(final, *(np.concatenate(parts) for parts in zip(*scored, strict=True)))
    check_pooled_auc(final, scored)
    for path in Path("output").glob("metrics_*.json"):
        assert read(path)["sites"] == [{"worker": own} for own in range(3)]
    sent = list(Path("output/masks").glob("update_*.safetensors"))
    assert sent and not any("site_scores" in safe_open(path, "pt").metadata() for path in sent)
    report = ["fedavg_report", "output", "--table=markdown"]
    assert f"| {100 * final['accuracy']:.2f} |" in run(*report) and "By site" not in run(*report)
    probabilities, labels = scored[1]
    own = f"{100 * (probabilities.argmax(1) == labels).mean():.2f}"
    assert re.findall(r"Site (\d): test accuracy (\S+)%", said[1]) == [("1", own)]
    by_site = run(*report, "--private-dir=site1").partition("By site")[2]
    assert re.findall(r"^\| (\d) \| fedavg \| \d+ \| (\S+)", by_site, re.M) == [("1", own)]


def test_masked_figures_of_python_sites_are_weighted_means():
    write_config(shared_dir="output", num_partitions=3, num_epochs=2, **mask_sites())

    def site(own):
        figures = {"samples": 100 * (own + 1), "loss": 0.1 + own, "margin": -own / 7}
        figures["auc"] = 0.654321 if own == 1 else np.nan  # Alone, so no sum would hide it.
        keys = {"evaluate": lambda: figures, "settings": {"private_dir": f"site{own}"}}
        with fedavg.Worker({"w": np.zeros(1)}, id=own, **keys) as worker:
            for _ in worker.epochs(samples=1):
                pass

    side_by_side(site, range(3))
    for found in (read(f"output/metrics_{name}.json") for name in ("0", "final")):
        pooled = [found[key] for key in ("samples", "loss", "margin")]
        assert pooled == pytest.approx([600, 0.1 + 8 / 6, -8 / 42], rel=1e-12)
        assert not {"auc", "mean_site_auc"} & set(found)


def test_the_only_site_with_test_images_keeps_its_masked_figures():
    generate("data1")
    for own in (0, 2):
        pixels, labels = read_pack("data1")
        for index, (image, label) in enumerate(zip(pixels[own:], labels[own:], strict=True)):
            Path(f"data{own}/stripes{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.permute(1, 2, 0).numpy()).save(
                f"data{own}/stripes{label}/{index}.png"
            )
    keys = {"partition": "own", "classes": [f"stripes{label}" for label in range(4)]}
    write_config(**TINY, **keys, **mask_sites(), shared_dir="output")

    def site(own):
        own_keys = [f"--set=data_path=data{own}", f"--set=private_dir=site{own}"]
        return run("fedavg_worker", "--id", own, *own_keys)

    said = side_by_side(site, range(3))
    (alone,) = run_json("fedavg_eval", "output/model_final.safetensors", "data1")
    assert f"Test accuracy {100 * alone['accuracy']:.2f}%" in said[1] and "stay at" in said[1]
    assert read("output/metrics_final.json")["data"] == "validation"


def check_pooled_auc(found, scored):
    wanted = class_aucs(*map(np.concatenate, zip(*scored, strict=True)))
    assert [entry["auc"] for entry in found["classes"]] == pytest.approx(
        [wanted[k] for k in sorted(wanted)], abs=0.002
    )
    assert found["auc"] == pytest.approx(statistics.mean(wanted.values()), abs=0.002)


def make_shifted_sites(images):
    """Brightness tells the class at each site, but their scanners differ more than classes do."""
    random = np.random.default_rng(0)
    for own in range(3):
        labels = (random.random(images) < 0.8 - 0.3 * own).astype("int64")
        light = 70 + 40 * own + 25 * labels + random.normal(0, 15, images)
        pixels = (light[:, None, None, None] + random.normal(0, 5, (images, 8, 8, 3))).clip(0, 255)
        Path(f"site{own}").mkdir()
        for split, part in [("train", 255 - pixels[:16]), ("val", pixels), ("test", pixels)]:
            np.save(f"site{own}/{split}_images.npy", part.astype("uint8"))
            np.save(f"site{own}/{split}_labels.npy", labels[: len(part)])
        yield torch.from_numpy(pixels.astype("uint8")).permute(0, 3, 1, 2), labels


def train_on_shifted_sites(gain, images, **keys):
    """The model is a threshold on brightness, as steep as `gain`, and stays so."""
    data = list(make_shifted_sites(images))
    weight = torch.stack([torch.zeros(192), torch.full([192], gain / 192)])
    fedavg.save({"1.weight": weight, "1.bias": torch.zeros(2)}, "start.safetensors")
    keys |= {"layers": ["flatten", "linear"], "init_from": "start.safetensors", "learning_rate": 0}
    write_config(
        **TINY | keys, min_cell=1, partition="own", classes=["0", "1"], shared_dir="output"
    )
    side_by_side(
        lambda own: run("fedavg_worker", "--id", own, "--set", f"data_path=site{own}"), range(3)
    )
    return [
        ((normalized(pixels).flatten(1) @ weight.T).double().softmax(1).numpy(), labels)
        for pixels, labels in data
    ]


@pytest.mark.parametrize(("gain", "images"), [(0.001, 40), (0.001, 3000), (20, 40), (20, 3000)])
def test_the_pooled_auc_is_that_of_the_joined_images(gain, images):
    scored = train_on_shifted_sites(gain, images, best_by="auc")
    for name in ("0", "1", "final"):
        found = read(f"output/metrics_{name}.json")
        check_pooled_auc(found, scored)
    assert found["mean_site_auc"] > found["auc"] + 0.1
    best = safe_open("output/model_best.safetensors", "pt").metadata()
    assert float(best["validation_auc"]) == pytest.approx(found["auc"])
    assert f"| {found['auc']:.4f} |" in run("fedavg_report", "output", "--table", "markdown")
    sent = json.loads(safe_open("output/model_0_1.safetensors", "pt").metadata()["site_scores"])
    sizes = [text.count(":") for pair in sent["content"]["score_histograms"] for text in pair]
    assert len(sizes) == 4 and max(sizes) <= 1024
    assert "histograms" not in run("fedavg_report", "output", "--json")


def test_the_pooled_auc_of_sites_that_train_alone():
    scored = train_on_shifted_sites(1, 60, exchange="none")
    check_pooled_auc(run_json("fedavg_report", "output", "--figures", "svg")[0]["outcome"], scored)
    assert "alone: mean of sites" in Path("svg/validation_auc.svg").read_text()


def test_a_stored_mean_auc_is_named_and_is_no_best_to_beat():
    train_on_shifted_sites(1, 60, best_by="auc", num_epochs=1)
    for path in Path("output").glob("metrics_*.json"):  # As they were stored without histograms.
        stored = read(path)
        pooled, mean = stored["auc"], stored.pop("mean_site_auc", stored["auc"])
        path.write_text(json.dumps(stored | {"auc": mean}))
    best = "output/model_best.safetensors"
    facts = safe_open(best, "pt").metadata() | {"validation_auc": str(mean)}
    fedavg.save(fedavg.load(best), best, facts)
    (report,) = run_json("fedavg_report", "output")
    assert report["outcome"]["auc"] is report["validation"][0]["auc"] is None
    head, _, row = re.findall(r"^\|.*", run("fedavg_report", "output", "--table=markdown"), re.M)[
        :3
    ]
    cells = dict(zip(head.split("|"), row.split("|"), strict=True))
    assert " AUC " not in cells and cells[" AUC (mean of sites) "] == f" {mean:.4f} "
    again = ["fedavg_worker", "--id", 0, "--set", "data_path=site0"]
    assert f"mean of the sites' AUC {mean:.4f}" in run(*again)

    longer = ["fedavg_worker", "--set", "num_epochs=2"]
    side_by_side(lambda own: run(*longer, "--id", own, "--set", f"data_path=site{own}"), range(3))
    assert float(safe_open(best, "pt").metadata()["validation_auc"]) == pytest.approx(pooled)
    run("fedavg_inspect", "audit", "output")


def test_too_many_classes_have_no_pooled_auc():
    for own in range(3):
        generate(f"{own}.tar", 1500, 257, own)
    names = [f"stripes{k}" for k in range(257)]
    keys = {"num_epochs": 1, "layers": ["linear"], "partition": "own", "classes": names}
    write_config(**TINY | keys, min_cell=1, shared_dir="output")
    refused = ["--id", 0, "--set", "data_path=0.tar", "--set", "best_by=auc"]
    assert "at most 256 classes" in run("fedavg_worker", *refused, status=2)
    train_sites()
    final = read("output/metrics_final.json")
    assert final["auc"] is None
    assert final["mean_site_auc"] == pytest.approx(np.mean([s["auc"] for s in final["sites"]]))


def test_a_mean_of_python_sites_f1_is_named_so():
    write_config(shared_dir="output", num_partitions=2, num_epochs=2, best_by="f1")

    def site(own):
        figures = {"samples": 100, "loss": 1 + own, "f1": 0.2 + 0.4 * own, "val_AUC": 0.5 + own / 4}
        with fedavg.Worker({"w": np.zeros(1)}, id=own, evaluate=lambda: figures) as worker:
            for _ in worker.epochs(samples=1):
                pass

    side_by_side(site, range(2))
    for found in (read(f"output/metrics_{name}.json") for name in ("0", "final")):
        assert not {"f1", "val_AUC"} & set(found)
        means = [found[key] for key in ("loss", "mean_site_f1", "mean_site_val_AUC")]
        assert means == pytest.approx([1.5, 0.4, 0.625])
    assert Path("output/model_best.safetensors").exists()
    tables = run("fedavg_report", "output", "--table", "markdown")
    assert "| F1 (mean of sites) |" in tables and "| 1 | fedavg | 100 | 0.6000 |" in tables


def test_a_finished_run_without_scores_has_unknown_ones():
    generate("data.tar")
    write_config(**TINY, data_path="data.tar", validation_fraction=0)
    run("fedavg_launch")
    final = read("output/metrics_final.json")
    label = {key: final[key] for key in ("run", "round", "epoch", "model_crc32", "data")}
    Path("output/metrics_final.json").write_text(json.dumps(label))
    table = run("fedavg_report", "output", "--table", "markdown")
    assert "scores unknown" in table and "unfinished" not in table and "Accuracy" not in table


def test_a_class_that_is_never_predicted_is_named():
    generate("data.tar")
    fedavg.save({"1.weight": torch.zeros(4, 192), "1.bias": torch.eye(4)[1]}, "start.safetensors")
    keys = {"layers": ["flatten", "linear"], "init_from": "start.safetensors", "learning_rate": 0}
    write_config(**TINY | keys | {"num_partitions": 1}, data_path="data.tar")
    remark = "never predicts the classes 'stripes0', 'stripes2', 'stripes3'"
    assert remark in run("fedavg_worker", "--id", 0)
    assert remark in run("fedavg_eval", "output/model_final.safetensors", "data.tar")
    assert remark in run("fedavg_report", "output", "--table", "markdown")
    assert remark in run_json("fedavg_report", "output")[0]["warnings"][0]


def test_the_auc_of_ties_and_of_more_logits_than_are_kept():
    generate("data.tar")
    write_config(**TINY, data_path="data.tar")
    run("fedavg_launch")
    final = read("output/metrics_final.json")
    probabilities, labels = predict("output/model_final.safetensors", "data.tar")
    assert final["auc"] == pytest.approx(
        metrics.roc_auc_score(labels, probabilities, multi_class="ovr")
    )
    assert final["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(labels, probabilities.argmax(1))
    )
    tensors = load_file("output/model_final.safetensors")
    tensors["4.weight"].zero_()
    fedavg.save(tensors, "blind.safetensors")
    like = ["--like", "output/model_final.safetensors"]
    assert run_json("fedavg_eval", *like, "blind.safetensors", "data.tar")[0]["auc"] == 0.5

    generate("many.tar", 45000, 2000)
    keys = {"num_partitions": 1, "num_epochs": 1, "layers": ["linear"], "batch_size": 256}
    write_config(**TINY | keys, data_path="many.tar", shared_dir="many")
    run("fedavg_launch")
    probabilities, labels = predict("many/model_final.safetensors", "many.tar")
    assert probabilities.size > 2**24
    found = read("many/metrics_final.json")["classes"]
    for k in (0, 7, 1999):
        wanted = metrics.roc_auc_score(labels == k, probabilities[:, k])
        assert found[k]["auc"] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("setting", ["seed=0", "exchange=none", "local_tensors=[1.*]"])
def test_the_cross_site_matrix(sites, setting):
    train_sites("--set", "cross_site=true", "--set", setting)
    (report,) = run_json("fedavg_report", "output")
    assert len(report["cross_site"]) == 9
    for cell in report["cross_site"]:
        model = f"output/model_{cell['model']}_{1 if setting == 'seed=0' else 'final'}.safetensors"
        probabilities, labels = predict(model, f"{cell['worker']}.tar")
        assert cell["accuracy"] == pytest.approx((probabilities.argmax(1) == labels).mean())
    last_row = [cell["accuracy"] for cell in report["cross_site"] if cell["model"] == 2]
    assert "| site 2 | " + " | ".join(f"{100 * a:.2f}" for a in last_row) in run(
        "fedavg_report", "output", "--table", "markdown"
    )


@pytest.mark.parametrize("local", [[], ["bias"]])
def test_python_sites_cross_score_and_end_with_their_own_model(local):
    keys = {"num_partitions": 2, "num_epochs": 2, "cross_site": True, "local_tensors": local}
    write_config(shared_dir="output", give_up_after=60, **keys)

    def site(own):
        model = {"weight": np.zeros(1, "float32"), "bias": np.zeros(1, "float32")}

        def score():
            return {"samples": 60, "accuracy": float(model["bias"][0]) / 10 + own / 100}

        with fedavg.Worker(model, id=own, evaluate=score) as worker:
            for _ in worker.epochs(samples=1):
                for array in model.values():
                    array += 1 + own
        return model["weight"][0], model["bias"][0]

    biases = [2, 4] if local else [2.5, 3.5]
    assert side_by_side(site, range(2)) == [(3, bias if local else 3) for bias in biases]
    for cell in run_json("fedavg_report", "output")[0]["cross_site"]:
        assert cell["accuracy"] == pytest.approx(biases[cell["model"]] / 10 + cell["worker"] / 100)
    if local:
        assert load_file("output/model_1_final.safetensors")["bias"] == 4


def test_own_mix_accuracy_and_the_reports_arithmetic():
    generate("data.tar")
    write_config(**TINY, data_path="data.tar", partition="dirichlet")
    run("fedavg_launch", "--sweep", "seed=0,1,2", "--sweep", "exchange=parameters,none")
    found = {}
    for folder in Path("output").glob("*=*"):
        shared = "parameters" in folder.name
        for own in range(3):
            name = "model_final" if shared else f"model_{own}_final"
            probabilities, labels = predict(folder / f"{name}.safetensors", "data.tar")
            right = probabilities.argmax(1) == labels
            lines = (folder / f"workers/{own}.jsonl").read_text().splitlines()
            mix = json.loads(lines[0])["class_counts"]
            own_mix = np.average([right[labels == k].mean() for k in range(4)], weights=mix)
            final = read(folder / f"{name.replace('model', 'metrics')}.json")
            assert final["sites"][own if shared else 0]["accuracy"] == pytest.approx(own_mix)
            found[shared, int(folder.name[-1]), own] = np.array([right.mean(), own_mix])

    by_seed = {s: np.array([sum(found[s, seed, k] for k in range(3)) / 3 for seed in range(3)])
               for s in (True, False)}  # fmt: skip

    def cell(values, sign=""):
        return f"{100 * values.mean():{sign}.2f} ± {100 * values.std(ddof=1):.2f}"

    gains = by_seed[True] - by_seed[False]
    wanted = [f"{cell(by_seed[True][:, k])} | {cell(gains[:, k], '+')}" for k in (0, 1)]
    table = run("fedavg_report", "output", "--table", "markdown", "--csv", "all.csv")
    assert f"| fedavg | 3 | {wanted[0]} | {wanted[1]} |" in table
    assert f"| alone | 3 | {cell(by_seed[False][:, 0])} |  | {cell(by_seed[False][:, 1])}" in table
    with open("all.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["data"] == "test"]
    assert {(row["exchange"], row["seed"]) for row in rows} == {
        (exchange, seed) for exchange in ("parameters", "none") for seed in "012"
    }


@pytest.mark.parametrize("weights", ["balanced", [0.2, 3, 1, 7]])
def test_class_weights_are_pytorchs(weights):
    generate("data.tar", 90)
    keys = {"optimizer": "sgd", "learning_rate": 0.5, "label_smoothing": 0.1, "batch_size": 90}
    keys |= {"num_partitions": 1, "num_epochs": 1, "validation_fraction": 0}
    write_config(**TINY | keys, data_path="data.tar", class_weights=weights)
    run("fedavg_launch")
    model, _, _ = fedavg.load_model("output/model_init.safetensors")
    pixels, labels = read_pack("data.tar")
    assert len(set(labels.bincount().tolist())) > 1
    weights = 90 / (4 * labels.bincount()) if weights == "balanced" else torch.tensor(weights)
    logits = model.train()(normalized(pixels))
    loss = torch.nn.functional.cross_entropy(logits, labels, weights, label_smoothing=0.1)
    loss.backward()
    assert read("output/workers/0.jsonl")["loss"] == pytest.approx(loss.item(), rel=1e-5)
    moved = model[4].weight - load_file("output/model_final.safetensors")["4.weight"]
    assert error(moved, 0.5 * model[4].weight.grad) < 1e-5


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_fednova_is_the_papers(momentum):
    generate("data.tar")
    keys = {"partition": "sizes", "partition_sizes": [20, 100, 250], "num_epochs": 1}
    keys |= {"optimizer": "sgd", "momentum": momentum, "optimizer_state": "reset"}
    write_config(**TINY | keys | {"learning_rate": 0.05}, data_path="data.tar", strategy="fednova")
    run("fedavg_launch")
    start, final = (load_file(f"output/model_{name}.safetensors") for name in ("init", "final"))
    updates = [load_file(f"output/model_{own}_0.safetensors") for own in range(3)]
    shares, steps = np.array([20, 100, 250]) / 370, np.array([2, 7, 16])
    norms = (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)
    for name in ("0.weight", "4.bias", "1.running_var"):
        factors = shares if "running" in name else shares @ norms * shares / norms
        wanted = sum(f * (u[name] - start[name]) for f, u in zip(factors, updates, strict=True))
        assert error(final[name] - start[name], wanted) < 1e-4
    run("fedavg_inspect", "audit", "output")


def test_fednova_counts_the_steps_of_a_python_loop():
    write_config(shared_dir="output", num_partitions=2, num_epochs=1, strategy="fednova")

    def site(own):
        model = torch.nn.ParameterList([torch.zeros(1)])
        optimizer = torch.optim.SGD(model.parameters(), 1)
        with fedavg.Worker(model, id=own, optimizer=optimizer) as worker:
            for _ in worker.epochs(samples=1):
                for _ in worker.batches(range(1 + 4 * own)):
                    model[0].grad = torch.tensor([-1.0 - 2 * own])
                    optimizer.step()
        return model[0].item()

    assert side_by_side(site, range(2)) == [3 * 2, 3 * 2]  # Mean steps, times the mean step.


@pytest.mark.parametrize("large", [False, True])
def test_a_python_branch_takes_its_own_rate_and_the_parents_moments(large, monkeypatch):
    monkeypatch.setattr("fedavg._kept._MOST_FRESH_BYTES", 0 if large else 2**20)

    def train(folder, rate, **keys):
        model = torch.nn.ParameterList([torch.zeros(1)])
        optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.5)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        scheduler = torch.optim.lr_scheduler.ChainedScheduler([scheduler]) if large else scheduler
        keys |= {"shared_dir": folder, "num_partitions": 1, "num_epochs": 3, "keep_rounds": "all"}
        with fedavg.Worker(
            model, None, id=0, optimizer=optimizer, keep=[scheduler], settings=keys
        ) as worker:
            for _ in worker.epochs(samples=1):
                model[0].grad = torch.tensor([-1.0])
                optimizer.step()
                scheduler.step()
        return model[0].item()

    assert train("parent", 1) == 1 + 1.5 / 2 + 1.75 / 4
    source = "parent/model_combined_0.safetensors"
    assert train("same", 1, branch_from=source) == 1 + 1.5 / 2 + 1.75 / 4
    assert train("faster", 8, branch_from=source) == 1 + 8 * (1.5 / 2 + 1.75 / 4)


NASTY = "=1&<b>|x_y%#$^~{}[`*--\\input'\""


def test_names_stay_text_in_every_format():
    Path("set").mkdir()
    for index, name in enumerate([NASTY, "plain"] * 30):
        Path("set", name).mkdir(exist_ok=True)
        Image.new("RGB", (8, 8), (index, 99, 0)).save(f"set/{name}/{index}.png")
    write_config(**TINY, data_path="set", shared_dir="first", validation_fraction=0.2)
    run("fedavg_launch")
    shutil.copytree("first", NASTY)
    options = ["-o", "page.html", "--csv", "all.csv", "--figures", "figures", "--table"]
    latex = run("fedavg_report", "first", NASTY, *options, "latex")
    assert (
        "\n=1\\&\\textless{}b\\textgreater{}\\textbar{}x\\_y\\%\\#\\$\\textasciicircum{}"
        "\\textasciitilde{}\\{\\}{[}{}`{*}-{}-\\textbackslash{}input'\" & 1 &"
    ) in latex
    rows = run("fedavg_report", "first", NASTY, "--table", "markdown").splitlines()
    assert len({len(re.findall(r"(?<!\\)\|", row)) for row in rows if row.startswith("|")}) == 1
    for figure in Path("figures").iterdir():
        assert NASTY in xml.parse(figure).getroot().itertext()
    page = Path("page.html").read_text()
    assert "<b>" not in page and page.count("&#60;b&#62;") > 5
    with open("all.csv", newline="") as file:
        assert {row["run"] for row in csv.DictReader(file)} == {"first", f"'{NASTY}"}
