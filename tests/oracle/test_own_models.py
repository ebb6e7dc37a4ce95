"""Exported models in a run: docs/models.md against PyTorch and scikit-learn, and its rules."""

import csv
import json
import re
import subprocess
from pathlib import Path

import fedavg
import numpy as np
import pytest
import torch
from helpers import ROOT, run, run_json, write_config
from PIL import Image
from safetensors.torch import load_file, save_file

metrics = pytest.importorskip("sklearn.metrics")
FINAL = "output/model_final.safetensors"


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def columns(rows, prefix):
    return np.array([[float(row[key]) for key in row if key.startswith(prefix)] for row in rows])


def predict_at_all_sites(name, path):
    """The rows of the three sites' test sets, and the figures that the run has pooled."""
    rows = []
    for site in range(3):
        model = f"{name}_run/model_final.safetensors"
        run("fedavg_eval", model, path.format(site), "--predictions", "site.csv")
        rows += [{**row, "site": site} for row in read_rows("site.csv")]
        assert site > 0 or read_rows("site.csv") == read_rows(f"{name}.csv")
    return rows, json.loads(Path(f"{name}_run/metrics_final.json").read_text())


def outputs_of(module, name, inputs):
    module.load_state_dict(load_file(f"{name}_run/model_final.safetensors"), strict=True)
    return module.eval()(torch.tensor(np.array(inputs), dtype=torch.float32)).detach()


def pictures(folder, rows):
    files = [Image.open(f"{folder}/{row['site']}/{row['name']}") for row in rows]
    return np.array([np.asarray(file) for file in files])[:, None] / 127.5 - 1


def check_classes(names):
    rows, figures = predict_at_all_sites("digits", "digits/{}")
    wanted = outputs_of(names["classifier"], "digits", pictures("digits", rows)).softmax(1)
    assert columns(rows, "score_") == pytest.approx(wanted.numpy(), abs=1e-5)
    truth = [int(Path(row["name"]).parent.name) for row in rows]
    assert [int(row["target"]) for row in rows] == truth
    assert [int(row["prediction"]) for row in rows] == wanted.argmax(1).tolist()
    assert figures["accuracy"] == pytest.approx(metrics.accuracy_score(truth, wanted.argmax(1)))
    assert figures["loss"] == pytest.approx(
        -wanted[range(len(rows)), truth].log().mean().item(), rel=1e-4
    )
    return figures["accuracy"]


def check_labels(names):
    rows, figures = predict_at_all_sites("labels", "labels{}.npz")
    tested = np.concatenate([parts["test"] for _, parts in names["shares"](len(names["x"]))])
    truth, wanted = names["y"][tested], outputs_of(names["tagger"], "labels", names["x"][tested])
    assert (columns(rows, "target_") == truth).all()
    assert columns(rows, "score_") == pytest.approx(wanted.sigmoid().numpy(), abs=1e-5)
    assert figures["f1"] == pytest.approx(metrics.f1_score(truth, wanted > 0, average="macro"))
    # Sites pool histograms of their scores.
    assert figures["auc"] == pytest.approx(metrics.roc_auc_score(truth, wanted), abs=1e-3)
    return figures["auc"]


def check_numbers(names):
    rows, figures = predict_at_all_sites("diabetes", "diabetes{}.csv")
    table = names["table"]
    tested = np.concatenate([parts["test"] for _, parts in names["shares"](len(table.data))])
    truth = table.target[tested, None] / 100
    wanted = outputs_of(names["regressor"], "diabetes", table.data[tested]).numpy()
    assert columns(rows, "target_") == pytest.approx(truth)
    assert columns(rows, "prediction_") == pytest.approx(wanted, abs=1e-4)
    assert figures["mae"] == pytest.approx(metrics.mean_absolute_error(truth, wanted), rel=1e-4)
    assert figures["r2"] == pytest.approx(metrics.r2_score(truth, wanted), rel=1e-4)
    return figures["r2"]


def check_masks(names):
    rows, figures = predict_at_all_sites("masks", "masks/{}")
    runs = [np.array(row["mask"].split(), int) for row in rows]
    found = np.array([np.repeat(each[::2], each[1::2]) for each in runs])
    logits = outputs_of(names["segmenter"], "masks", pictures("masks", rows)).flatten(2)
    margin = (logits[:, 1] - logits[:, 0]).numpy()
    assert (found == (margin > 0))[abs(margin) > 1e-4].all()
    masks = [{**row, "name": row["name"].replace("images", "masks")} for row in rows]
    truth = pictures("masks", masks).reshape(found.shape) > -1
    areas = np.stack([truth.sum(1), found.sum(1), (truth & found).sum(1)], 1)
    kinds = ["target_ink", "prediction_ink", "overlap_ink"]
    assert [[int(row[kind]) for kind in kinds] for row in rows] == areas.tolist()
    assert figures["dice"] == pytest.approx(np.mean(list(map(metrics.f1_score, truth, found))))

    best = "masks_run/model_best.safetensors"
    run_json("fedavg_eval", best, "masks/0", "--predictions", "best.csv")
    new = read_rows("new.csv")
    assert [row["mask"] for row in new] == [row["mask"] for row in read_rows("best.csv")]
    assert {row["target_ink"] for row in new} == {""}
    return figures["dice"]


def test_the_manual_takes_each_task_to_its_result():
    manual, names = (ROOT / "docs/models.md").read_text(), {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", manual, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            run("bash", "-ec", code)
    found = [check(names) for check in (check_classes, check_labels, check_numbers, check_masks)]
    stated = re.findall(r"about\s(0\.\d+)", manual)
    assert found == pytest.approx(list(map(float, stated)), abs=0.03)


def write_table(path, header="a,b,c,label", order=(0, 1, 2, 3), names=("=low", 'hi,"gh"')):
    numbers = np.random.default_rng(0).normal(size=(80, 3)).round(3)
    lines = [[*row, names[int(row[0] > row[2])]] for row in numbers.tolist()]
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([[row[i] for i in order] for row in [header.split(","), *lines]])


def work(status=0, **keys):
    overrides = [f"--set={key}={value}" for key, value in keys.items()]
    return run("fedavg_worker", "--id", "0-1", *overrides, status=status)


def test_a_table_needs_no_python_and_is_read_by_its_headings():
    write_table("table.csv")
    layers = [{"linear": {"features": 8}}, "relu", "linear"]
    write_config(
        data_path="table.csv",
        model_name="custom",
        layers=layers,
        num_partitions=2,
        batch_size=8,
        learning_rate=0.05,
        num_epochs=3,
    )
    for key, value in [("normalize_std", 0.5), ("augment", "flip"), ("score_mirrored", True)]:
        assert key in work(2, **{key: value})
    work()
    (scores,) = run_json("fedavg_eval", FINAL, "table.csv", "--predictions", "all.csv")
    rows = read_rows("all.csv")
    assert scores["accuracy"] > 0.9 and {row["target"] for row in rows} == {"'=low", 'hi,"gh"'}

    for order in [(2, 3, 0, 1), (2, 0, 1)]:
        write_table("other.csv", order=order)
        run("fedavg_eval", FINAL, "other.csv", "--predictions", "again.csv")
        assert (columns(read_rows("again.csv"), "score_") == columns(rows, "score_")).all()
    assert "--predictions" in run("fedavg_eval", FINAL, "other.csv", status=1)
    write_table("other.csv", names=("=low", "unheard"))
    run("fedavg_eval", FINAL, "other.csv", "--predictions", "all.csv", status=1)
    assert read_rows("all.csv") == rows
    run("fedavg_eval", FINAL, "table.csv", "--predictions", "table.csv", status=2)
    Image.new("L", (3, 1)).save("one.png")
    assert "trained on numbers" in run("fedavg_eval", FINAL, "one.png", status=1)

    # The second start takes its keys from run.json, whose image_size the table has no use for.
    for epochs in (1, 2):
        work(init_from=FINAL, shared_dir="tuned", num_epochs=epochs)
    write_table("other.csv", order=(2, 1, 0, 3))
    for key in ("init_from", "branch_from"):
        assert "same columns" in work(2, data_path="other.csv", shared_dir="bad", **{key: FINAL})


def hear_worker(**keys):
    """All that a run of one site says, which must keep its doubts out of the shared folder."""
    write_config(
        **{"num_partitions": 1, "partition": "own", "num_epochs": 1, "batch_size": 8} | keys
    )
    done = subprocess.run(["fedavg_worker", "--id", "0"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for path in Path(keys.get("shared_dir", "output")).rglob("*.*"):
        assert not re.search(b"unit scale|are empty", path.read_bytes())
    return done.stdout + done.stderr


@pytest.mark.parametrize("ending", [torch.nn.Identity, torch.nn.Sigmoid])
def test_one_output_is_the_second_class_and_the_model_knows_its_column(ending):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 1), ending())
    fedavg.export(model, torch.rand(2, 3), "net.safetensors")
    write_table("table.csv", "a,b,c,outcome", names=("ill", "well"))
    keys = {"model_path": "net.safetensors", "classes": ["well", "ill"], "learning_rate": 0.1}
    assert "unit scale" not in hear_worker(data_path="table.csv", label_column="Outcome", **keys)
    (scores,) = run_json("fedavg_eval", FINAL, "table.csv", "--predictions", "all.csv")
    table = read_rows("table.csv")
    x = torch.tensor([[float(row[key]) for key in "abc"] for row in table])
    truth = [row["outcome"] == "ill" for row in table]
    model.load_state_dict(load_file(FINAL))
    assert torch.allclose(fedavg.load_model(FINAL)[0](x), model(x), atol=1e-6)
    wanted = model[0](x).sigmoid().detach().numpy()
    assert columns(read_rows("all.csv"), "score_ill") == pytest.approx(wanted, abs=1e-5)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth, wanted > 0.5))
    assert scores["loss"] == pytest.approx(metrics.log_loss(truth, wanted), rel=1e-4)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(truth, wanted))
    assert scores["auc"] > 0.9
    assert "80 examples: the whole set" in run("fedavg_eval", FINAL, "table.csv")


@pytest.mark.parametrize("partition", ["iid", "own"])
def test_the_heading_in_a_table_of_pictures_is_recorded_unless_it_is_a_sites_own(partition):
    Path("set").mkdir()
    lines = ["file,label,finding"]
    for i in range(8):
        Image.new("L", (2, 2), 30 * i).save(f"set/{i}.png")
        lines.append(f"{i}.png,{'ab'[i % 2]},{'ab'[i < 2]}")
    Path("set/all.csv").write_text("\n".join(lines))
    keys = {"label_column": "finding", "classes": ["a", "b"], "partition": partition}
    keys["shared_dir"] = "output"
    hear_worker(data_path="set", model_name="custom", layers=["flatten", "linear"], **keys)
    if partition == "own":
        assert b"finding" not in Path(FINAL).read_bytes()
    else:
        (scores,) = run_json("fedavg_eval", FINAL, "set")
        assert [entry["pictures"] for entry in scores["classes"]] == [6, 2]


def test_arrays_are_read_for_a_trained_model_as_they_were_in_its_run():
    x = np.random.default_rng(0).integers(-30000, 30000, (8, 3, 6), "i2")
    np.savez("set.npz", x_train=x, y_train=[0, 0, 0, 1] * 2)
    keys = {"data_path": "set.npz", "model_name": "custom", "layers": ["flatten", "linear"]}
    keys["classes"] = ["normal", "af"]
    said = hear_worker(**keys, channels=3, image_size=[1, 6])
    assert "channels are far from unit scale (3 of 3" in said
    (scores,) = run_json("fedavg_eval", FINAL, "set.npz")
    assert [(c["name"], c["pictures"]) for c in scores["classes"]] == [("normal", 6), ("af", 2)]
    assert fedavg.load_model(FINAL)[1](x[0]).equal(torch.tensor(x[0]).float())

    # These classes were never numbers, so an array's 0 could be either.
    write_table("table.csv", names=("normal", "af"))
    hear_worker(**keys | {"data_path": "table.csv", "shared_dir": "words"})
    np.savez("rows.npz", x_train=x[:, :, 0].copy(), y_train=[0, 1] * 4)
    scoring = ["fedavg_eval", "words/model_final.safetensors", "rows.npz"]
    assert "list them in the key classes" in run(*scoring, status=1)
    run(*scoring, "--set", "classes=[normal, af]")

    hear_worker(**keys, image_size=4, shared_dir="pictures", validation_fraction=0)
    preprocess = fedavg.load_model("pictures/model_final.safetensors")[1]
    for pictures in x, x.astype("u1").reshape(8, 3, 3, 2), x.astype("u2").reshape(8, 2, 3, 3):
        np.savez("other.npz", x_train=pictures, y_train=[0, 1] * 4)
        with pytest.warns(UserWarning):
            data = fedavg.Dataset(settings={"data_path": "other.npz", "shared_dir": "none"})
        assert torch.allclose(preprocess(pictures[0]), data[0][0], atol=1e-6)
    with pytest.raises(fedavg.Error, match="takes a picture"):
        preprocess(x[0, 0])


def test_a_worker_doubts_unscaled_numbers_and_empty_masks():
    rows = [
        f"{i / 40},{500 + i},{i / 1e5},{9000 + i},{'test' if i < 8 else 'train'}" for i in range(40)
    ]
    Path("table.csv").write_text("\n".join(["fine,area,dose,cost,split", *rows]))
    keys = {"data_path": "table.csv", "task": "regression", "label_column": "cost"}
    keys |= {"classes": ["cost"], "model_name": "custom"}
    said = hear_worker(**keys, layers=["linear"])
    assert said.count("(2 of 3: 'area' is about 520, 'dose' is about 0.0002") == 1
    assert "(1 of 1: 'cost' is about 9000)" in said and "Warning: R2 is below 0" in said
    said = hear_worker(**keys, layers=["batch_norm", "linear"], shared_dir="normed")
    assert "'cost'" in said and "'area'" not in said

    fedavg.export(torch.nn.Conv2d(1, 1, 1), torch.rand(2, 1, 2, 2), "net.safetensors")
    keys = {"model_path": "net.safetensors", "task": "segmentation", "classes": ["air", "lung"]}
    x, masks = np.arange(0, 256, 8, "u1").reshape(8, 2, 2), np.zeros((8, 2, 2), "u1")
    for last in 0, 1:
        masks[-1, -1, -1] = last
        np.savez("set.npz", x_train=x, y_train=masks)
        said = hear_worker(
            data_path="set.npz", shared_dir=f"masks{last}", validation_fraction=0, **keys
        )
        assert ("masks here are empty" in said) == (last == 0)


class Tied(torch.nn.Module):
    """Its tensors' names begin as a wrapper's do, and one has two of them."""

    def __init__(self):
        super().__init__()
        first, second = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)
        second.weight = first.weight
        self.model = torch.nn.Sequential(
            first, torch.nn.BatchNorm1d(3), torch.nn.Tanh(), second, torch.nn.Linear(3, 2)
        )

    def forward(self, x):
        return self.model(x)


def test_an_exported_file_is_the_model_at_every_site():
    torch.manual_seed(0)
    model = Tied()
    fedavg.export(model, torch.rand(4, 3), "net.safetensors")
    write_table("table.csv")
    write_config(
        data_path="table.csv",
        model_path="net.safetensors",
        num_partitions=2,
        batch_size=8,
        num_epochs=1,
        keep_rounds="all",
    )
    for key, value in [("model_name", "SimpleCNN"), ("dropout", 0), ("channels", 1)]:
        assert key in work(2, **{key: value})
    assert "has 2 outputs" in work(2, classes="[=low, 'hi,\"gh\"', third]")
    work()
    first = load_file("output/model_init.safetensors")
    assert all(tensor.equal(model.state_dict()[name]) for name, tensor in first.items())
    graph = json.loads(run("fedavg_inspect", "--graph", FINAL))
    assert graph == json.loads(run("fedavg_inspect", "--graph", "net.safetensors"))

    tensors, text = load_file("net.safetensors"), json.dumps(graph)
    save_file(tensors, "relu.safetensors", {"graph": text.replace('"tanh"', '"relu"')})
    assert "model_path is" in work(2, model_path="relu.safetensors")
    assert "same model_path" in work(
        2, model_path="relu.safetensors", branch_from=FINAL, shared_dir="other", num_epochs=2
    )
    work(branch_from=FINAL, shared_dir="branch", num_epochs=2)
    Path("net.safetensors").rename("moved.safetensors")
    work(model_path="moved.safetensors", num_epochs=2)
    run("fedavg_inspect", "diff", FINAL, "branch/model_final.safetensors")

    run("fedavg_average", "-o", "mean.safetensors", FINAL, "output/model_combined_0.safetensors")
    run("fedavg_convert", "mean.safetensors", "mean.pth")
    run("fedavg_eval", "mean.safetensors", "table.csv")
    model.load_state_dict(load_file(FINAL), strict=False)
    torch.save(model.state_dict(), "saved.pth")
    work(model_path="moved.safetensors", init_from="saved.pth", shared_dir="tuned")
    run("fedavg_inspect", "diff", FINAL, "tuned/model_init.safetensors")

    private = {"privacy": "example", "privacy_noise": 1, "private_dir": "own", "shared_dir": "dp"}
    assert "GroupNorm" in work(2, model_path="moved.safetensors", **private)
    assert "trained without noise" in work(2, model_path=FINAL, **private)
    work(model_path="moved.safetensors", init_from="moved.safetensors", **private)
    assert not load_file("dp/model_final.safetensors")["model.1.running_mean"].any()


def test_a_refused_model_is_sent_to_python_workers():
    with pytest.raises(fedavg.Error, match="Python workers"):
        fedavg.export(torch.nn.Conv3d(1, 1, 2), torch.rand(2, 1, 3, 3, 3), "net.safetensors")
