"""What a run makes of its data: its classes, its validation images, and what it keeps of both."""

import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, run, run_json, side_by_side, write_config
from image_files import fill, put

RANDOM = np.random.default_rng(0)
TINY = {"model_name": "custom", "layers": ["flatten", "linear"], "image_size": 4, "num_epochs": 1}


def sets(**keys):
    return [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]


def work(id=0, status=0, **keys):
    return run("fedavg_worker", "--id", id, *sets(**keys), status=status)


def parts(field="files", **keys):
    table = run_json("fedavg_data", "partitions", "--indices", *sets(**keys))
    return [part[field] for part in table["parts"]]


def validation(**keys):
    return set(parts(**keys)[-1])


def model_classes(folder):
    (facts,) = run_json("fedavg_inspect", "show", f"{folder}/model_final.safetensors")
    return json.loads(facts["metadata"]["classes"])


def test_a_site_is_given_the_line_to_paste_and_writes_nothing_without_it():
    names = ["007", "no", 'a, "b": #c', "é"]
    fill("set", names)
    write_config(**TINY, data_path="set", shared_dir="run", num_partitions=1, partition="own")
    said = work(status=2)
    line = said[said.rindex("classes: [") :]
    assert yaml.safe_load(line) == {"classes": sorted(names)} and not Path("run").exists()
    assert run("fedavg_data", "describe").endswith(line)
    with open("config.yml", "a") as config:
        config.write(line)
    work()
    assert model_classes("run") == sorted(names)


@pytest.mark.parametrize(("ours", "theirs"), [("frog", "Frog"), ("0", "0.0"), ("b", "MRN4711")])
def test_a_site_with_another_label_stops_before_it_writes(ours, theirs):
    fill("set", ["cat", theirs])
    keys = {"partition": "own", "classes": ["cat", ours], "num_partitions": 1}
    write_config(**TINY, **keys, data_path="set", shared_dir="run")
    assert f"the class '{theirs}'" in work(status=2) and not Path("run").exists()


def test_the_key_orders_the_outputs_and_a_run_and_its_models_remember_it():
    fill("0", ["cat"])
    fill("1", ["cat", "dog"])
    order = ["dog", "fox", "cat"]
    write_config(**TINY, shared_dir="run", num_partitions=2, partition="own")
    side_by_side(lambda id: work(id, data_path=id, classes=order), [0, 1])
    side_by_side(lambda id: work(id, data_path=id, num_epochs=2), [0, 1])
    assert model_classes("run") == order
    assert json.loads(Path("run/state/site_0.json").read_text())["classes"] == order
    assert json.dumps(order) in work(status=2, data_path=0, num_epochs=3, classes=sorted(order))
    model = "run/model_final.safetensors"
    for key in ["init_from", "branch_from"]:
        work(data_path=1, num_partitions=1, num_epochs=3, shared_dir=key, **{key: model})
        assert model_classes(key) == order
    work(data_path=1, num_partitions=1, partition="iid", shared_dir="iid", classes=order)
    assert model_classes("iid") == order
    table = run_json("fedavg_data", "describe", "0", *sets(classes=order))
    assert table["parts"][0]["class_counts"] == [0, 0, 6]
    assert "differs" in run("fedavg_eval", model, "1", *sets(classes=sorted(order)), status=2)
    fill("2", ["cat", "owl"])
    assert '["cat", "owl"]' in work(status=2, data_path=2, shared_dir="new", init_from=model)


def test_under_privacy_a_site_records_only_the_runs_classes():
    fill("set/train")
    fill("set/test")
    keys = {"privacy": "example", "privacy_noise": 1, "private_dir": "private", "batch_size": 4}
    write_config(**TINY, **keys, data_path="set", shared_dir="run", num_partitions=1)
    work(partition="own", classes=["cat", "dog"])
    (record,) = json.loads(Path("run/state/roll_call.json").read_text())["sites"]
    assert set(record) == {"reading", "checksum", "classes", "run"}
    assert record["checksum"] == "withheld"


def test_numbers_that_make_nearly_a_class_each_are_refused_until_they_are_listed():
    pixels = RANDOM.integers(0, 256, (30, 4, 4), np.uint8)
    np.savez("set.npz", x_train=pixels, y_train=np.arange(30) % 25)
    assert "nearly a class each" in run("fedavg_data", "describe", "set.npz", status=2)
    run("fedavg_data", "describe", "set.npz", *sets(classes=list(range(25))))


def test_copies_of_training_images_are_left_out_of_the_test():
    pixels = RANDOM.integers(0, 256, (12, 4, 4), np.uint8)
    labels = np.arange(12) % 2
    test = [8, 0, 9, 3, 10]
    np.savez(
        "set.npz", x_train=pixels[:8], y_train=labels[:8], x_test=pixels[test], y_test=labels[test]
    )
    kept = [8, 9, 10]
    np.savez(
        "clean.npz",
        x_train=pixels[:8],
        y_train=labels[:8],
        x_test=pixels[kept],
        y_test=labels[kept],
    )
    assert (
        "left out 2 of the 5 test" in run_json("fedavg_data", "describe", "set.npz")["warnings"][0]
    )
    for name in ["set", "clean"]:
        run("fedavg_data", "pack", f"{name}.npz", f"{name}.tar")
    assert Path("set.tar").read_bytes() == Path("clean.tar").read_bytes()


def test_a_pack_is_not_trained_on_under_another_preparation():
    fill("set")
    run("fedavg_data", "pack", "set", "set.tar", *sets(fit="pad"))
    write_config(**TINY, data_path="set.tar", shared_dir="run", num_partitions=1)
    assert "it was packed with fit: pad; set the same" in work(status=2)
    work(fit="pad")


def test_validation_has_every_class_and_stands_when_the_set_is_grown_renamed_or_packed():
    fill("set", count=60, first=10)
    fill("set", ["rare"], 2)
    write_config(**TINY, data_path="set", num_partitions=2, validation_fraction=0.1)
    before = validation()
    assert {name.split("/")[0] for name in before} == {"cat", "dog", "rare"}
    assert validation(seed=1) != before
    put("set/cat/0.png")
    assert validation() - {"cat/0.png"} == before
    indices = parts("indices")
    os.rename("set", "moved")
    run("fedavg_data", "pack", "moved", "set.tar", "--size", 2)
    assert parts("indices", data_path="moved") == parts("indices", data_path="set.tar") == indices


def test_a_branch_on_other_data_validates_on_nothing_that_was_trained_on():
    fill("set", ["cat"], 30)
    fill("set", ["dog"], 4)
    fill("set", [f"lone{n}" for n in range(8)], 1)
    write_config(**TINY, data_path="set", shared_dir="run", num_partitions=1)
    work(validation_fraction=0.2)
    trained, held = map(set, parts(validation_fraction=0.2))
    fill("set", ["cat", *(f"lone{n}" for n in range(8))], 3, first=30)
    for name in held:
        if name.startswith("dog"):
            os.remove(f"set/{name}")
    branch = {"shared_dir": "branch", "validation_fraction": 0.2, "num_epochs": 2}
    assert validation(**branch) & trained  # A run of its own would.
    work(**branch, branch_from="run/model_final.safetensors")
    now = validation(**branch)
    assert now >= {name for name in held if name.startswith("cat")} and not now & trained
    assert json.loads(Path("branch/metrics_1.json").read_text())["pictures"] == len(now)


def write_patients(count=12):
    rows = [(f"{p}_{n}.png", "ab"[p % 2], f"p{p}") for p in range(count) for n in range(3)]
    put(*(f"set/{row[0]}" for row in rows))
    lines = ["file,label,patient", *map(",".join, rows)]
    Path("set/labels.csv").write_text("\n".join(lines))


def test_patients_stay_together_unasked_and_in_place_as_more_come():
    write_patients(40)
    write_config(**TINY, data_path="set", shared_dir="run", num_partitions=1)
    trained, held = parts(validation_fraction=0.3)
    assert held and not {n.split("_")[0] for n in trained} & {n.split("_")[0] for n in held}
    write_patients(41)
    now = validation(validation_fraction=0.3)
    assert {name for name in now if not name.startswith("40_")} == set(held)
    work(group_column="none")
    said = work(
        status=2, shared_dir="branch", branch_from="run/model_final.safetensors", num_epochs=2
    )
    assert "only one of the two runs has groups" in said


def test_a_run_of_format_1_and_its_branches_keep_its_split():
    shutil.copytree(ROOT / "tests/fixtures/format_1", ".", dirs_exist_ok=True)
    released = [
        [8, 36, 16, 25, 39, 24, 23, 4, 34, 5, 38, 13, 11, 21, 27, 37, 17, 20],
        [19, 1, 0, 10, 29, 22, 18, 31, 9, 6, 12, 7, 26, 3, 33, 2, 14, 15],
        [30, 35, 28, 32],
    ]
    assert parts("indices") == released != parts("indices", shared_dir="new")
    assert '["stripes0", "stripes1"]' in work(status=2, classes=["stripes1", "stripes0"])
    branch = {"branch_from": "output/model_final.safetensors", "num_epochs": 3}
    work("0-1", **branch, shared_dir="branch")
    assert parts("indices", shared_dir="branch") == released
    twig = {"branch_from": "branch/model_final.safetensors", "num_epochs": 4, "shared_dir": "twig"}
    assert parts("indices", **twig) == released
    work("0-1", num_epochs=3, classes=["stripes0", "stripes1"])
    run("fedavg_inspect", "diff", "output/model_final.safetensors", twig["branch_from"])
    run("fedavg_data", "generate", "more.tar", "--pictures", 41, "--classes", 2, "--size", 4)
    assert "validated on examples that it was trained on" in work(
        status=2, **twig, data_path="more.tar"
    )
    assert not Path("twig").exists()
    work("0-1", **twig, data_path="more.tar", validation_fraction=0)


def make_old(folder):
    """Takes from a run what formats 1 and 2 did not record of its data."""
    for name, keys in [("run.json", ["classes"]), ("state/data.json", ["holdout", "reading"])]:
        content = json.loads(Path(folder, name).read_text())
        for key in keys:
            del content.get("settings", content)[key]
        Path(folder, name).write_text(json.dumps(content))


def test_an_old_run_whose_data_read_otherwise_is_told_how_to_go_on():
    write_patients()
    write_config(**TINY, data_path="set", shared_dir="run", num_partitions=1, validation_fraction=0)
    work(group_column="none")
    make_old("run")
    Path("set/test.txt").write_text("0_0.png\n0_1.png\n0_2.png\n")
    said = work(status=2, num_epochs=2)
    assert 'group_column: none and ignore: ["test.txt"]' in said and "init_from" in said
    work(num_epochs=2, group_column="none", ignore="test.txt")
    Path("set/setid.mat").write_text("x")
    assert "An older fedavg began the run" in work(status=2, num_epochs=3)
    run("fedavg_inspect", "audit", "run")


def test_split_counts_each_test_image_once_and_keeps_its_files_private():
    rows = []
    for part, patients in [("train", range(12)), ("test", range(20, 26)), ("val", range(30, 33))]:
        rows += [(f"{part}/{p}_{n}.png", "ab"[p % 2], f"p{p}") for p in patients for n in range(5)]
    put(*(f"set/{row[0]}" for row in rows))
    Path("set/labels.csv").write_text("\n".join(["file,label,patient", *map(",".join, rows)]))
    write_config(**TINY, data_path="set", num_partitions=3)
    said = run("fedavg_data", "split", "sites", umask=0)
    assert said.endswith('classes: ["a", "b"]\n')
    tables = [run_json("fedavg_data", "describe", f"sites/site_{id}.tar") for id in range(3)]
    assert [[part["pictures"] for part in table["parts"]] for table in tables] == [[20, 10, 5]] * 3
    assert all(count % 5 == 0 for t in tables for count in t["parts"][1]["class_counts"])
    keys = {"partition": "own", "classes": ["a", "b"], "shared_dir": "run", "min_cell": 1}
    side_by_side(lambda id: work(id, **keys, data_path=f"sites/site_{id}.tar"), [0, 1, 2])
    assert json.loads(Path("run/metrics_final.json").read_text())["pictures"] == 30
    run("fedavg_data", "pack", "sites/all.tar", umask=0)
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("sites").iterdir()} == {0o600}
