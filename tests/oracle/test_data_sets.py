"""Whole data sets, through the programs. tests/data/test_labels.c has the layouts and tables."""

import itertools
import json
import os
import pickle
import resource
import tarfile
from pathlib import Path

import fedavg
import numpy as np
import pytest
from helpers import read_pack, run, run_json, write_config
from image_files import fill, put

RANDOM = np.random.default_rng(0)
TINY = {"model_name": "custom", "layers": ["flatten", "linear"], "image_size": 8, "num_epochs": 2}


def describe(path, *options):
    return run_json("fedavg_data", "describe", path, *options)


def same_result(first, second):
    run("fedavg_inspect", "diff", *(f"{name}/model_final.safetensors" for name in (first, second)))


def test_torchvisions_python_batches_are_read():
    pixels = RANDOM.integers(0, 256, (4, 3072), dtype=np.uint8)
    Path("cifar-10-batches-py").mkdir()
    batch = {b"batch_label": b"x", b"labels": [1, 0, 1, 1], b"data": pixels}
    for name, content in [
        ("data_batch_1", batch),
        ("batches.meta", {b"label_names": [b"a", b"b"]}),
    ]:
        Path("cifar-10-batches-py", name).write_bytes(pickle.dumps(content, protocol=4))
    run("fedavg_data", "pack", "cifar-10-batches-py", "set.tar")
    found, labels = read_pack("set.tar")
    assert np.array_equal(found.flatten(1), pixels) and labels.tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3), (8, 8, 1), (3, 8, 8)])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_medmnists_arrays_are_read(shape, save):
    arrays = {}
    for part, count in [("train", 7), ("val", 3), ("test", 2)]:
        arrays[f"{part}_images"] = RANDOM.integers(0, 256, (count, *shape), np.uint8)
        arrays[f"{part}_labels"] = RANDOM.integers(0, 3, (count, 1))
    Path("folder").mkdir()
    save("folder/set.npz", **arrays)
    assert describe("folder")["checksum"] == describe("folder/set.npz")["checksum"]
    run("fedavg_data", "pack", "folder", "set.tar", "--size", 8)
    for part in ["train", "val", "test"]:
        pixels, labels = read_pack("set.tar", part)
        wanted = arrays[f"{part}_images"]
        if shape[0] != 3:
            wanted = wanted.reshape(-1, 8, 8, 3 if shape[-1] == 3 else 1).transpose(0, 3, 1, 2)
        assert (pixels.numpy() == wanted).all()
        assert labels.tolist() == arrays[f"{part}_labels"].flatten().tolist()


def test_an_array_is_read_piece_by_piece():
    pixels = RANDOM.integers(0, 256, (3000, 64, 64), np.uint8)
    np.savez("set.npz", x_train=pixels, y_train=np.arange(3000) % 7)
    write_config(data_path="set.npz", image_size=64, num_partitions=3)
    indices = sorted(run_json("fedavg_data", "partitions", "--indices")["parts"][1]["indices"])
    with pytest.warns(UserWarning, match="no test pictures"):
        share = fedavg.Dataset("config.yml", 1)
    assert share.targets == [index % 7 for index in indices]
    assert np.array_equal((share[-1][0][2] * 127.5 + 127.5).round(), pixels[indices[-1]])


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"train_labels": np.zeros((4, 14), "uint8")}, 1, "14 labels for each example"),
        ({"train_labels": np.array([0, 1, -1, 0])}, 1, "the label -1 is no class"),
        ({"train_labels": np.array([0, 1, 0.5, 0])}, 1, "the label 0.5 is no class"),
        ({"train_labels": np.array(list("abab"))}, 1, "of the type '<U1'"),
        ({"train_labels": np.zeros(3, "uint8")}, 1, "4 training examples but 3 labels"),
        ({"train_images": np.full((4, 8), np.nan)}, 1, "example 0 has the value nan"),
        ({"train_images": np.diag([0, 0, 1e39, 0])}, 1, "example 2 has the value 1e+39"),
        ({"train_images": np.zeros((4, 8, 8), "uint8", "F")}, 1, "Fortran"),
        ({"train_images": np.ones((4, 2, 9), "int16")}, 2, "no pictures, save them as floats"),
        ({"x_test": np.ones((1, 8, 8)), "y_test": [0]}, 1, "has pictures, but x_test.npy has num"),
        ({"x_train": np.zeros((4, 8, 8), "uint8")}, 2, "more than one data set"),
    ],
)
def test_arrays_that_are_no_set_are_refused(changes, status, words):
    sound = {"train_images": np.zeros((4, 8, 8), "uint8"), "train_labels": np.zeros(4, "uint8")}
    np.savez("set.npz", **sound | changes)
    assert words in run("fedavg_data", "describe", "set.npz", status=status)


def write_idx(folder, name):
    Path(folder, f"{name}train-images-idx3-ubyte").write_bytes(
        b"\0\0\x08\x03" + b"\0\0\0\1" * 3 + b"x"
    )
    Path(folder, f"{name}train-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\0\1\0")


WRITERS = [
    write_idx,
    lambda folder, name: np.savez(
        f"{folder}/{name}.npz", x_train=np.zeros((1, 2, 2), "u1"), y_train=[0]
    ),
    lambda folder, name: fill(f"{folder}/{name}"),
    lambda folder, name: (
        Path(folder, name).mkdir(),
        Path(folder, name, "data_batch_1.bin").write_bytes(bytes(3073)),
    ),
]


@pytest.mark.parametrize(
    ("first", "second"), list(itertools.combinations_with_replacement(WRITERS, 2))
)
def test_two_sets_in_one_folder_are_refused(first, second):
    Path("set").mkdir()
    first("set", "a-")
    describe("set")
    second("set", "b-")
    assert "more than one data set" in run("fedavg_data", "describe", "set", status=2)


@pytest.mark.parametrize("backwards", [False, True])
def test_links_in_a_tar_read_as_in_its_folder(backwards):
    fill("set/train")
    put("set/pool/1.png")
    os.link("set/train/cat/0.png", "set/train/dog/hard.png")
    os.symlink("../../pool/1.png", "set/train/dog/soft.png")
    os.symlink("./soft.png", "set/train/dog/twice.png")
    fill("set/pool/later", count=2)
    os.symlink("pool/later", "set/test")
    with tarfile.open("set.tgz", "w:gz") as tar:
        for path in sorted(Path("set").rglob("*"), reverse=backwards):
            tar.add(path, recursive=False)
    for name in ["set", "set.tgz"]:
        run("fedavg_data", "pack", name, f"{name}.tar")
    assert describe("set.tgz")["parts"][0]["class_counts"] == [6, 9]
    assert describe("set.tgz")["parts"][1]["class_counts"] == [2, 2]
    assert describe("set.tgz")["checksum"] == describe("set")["checksum"]
    assert describe("set.tgz.tar")["checksum"] == describe("set.tar")["checksum"]


def test_a_circle_of_links_is_refused():
    fill("set")
    os.symlink("../cat", "set/cat/again")
    run("tar", "-cf", "set.tar", "set")
    assert "circle" in run("fedavg_data", "describe", "set.tar", status=1)


def test_val_is_the_validation_set_and_survives_packing():
    for part, count in [("train", 10), ("val", 3)]:
        fill(f"set/{part}", count=count)
    write_config(
        **TINY,
        data_path="set",
        shared_dir="run",
        num_partitions=2,
        validation_fraction=0,
        patience=5,
    )
    run("fedavg_launch")
    metrics = json.loads(Path("run/metrics_1.json").read_text())
    (scores,) = run_json("fedavg_eval", "run/model_final.safetensors", "set")
    assert (scores["data"], scores["pictures"], scores["loss"]) == (
        "validation",
        6,
        pytest.approx(metrics["loss"]),
    )
    assert [part["pictures"] for part in run_json("fedavg_data", "partitions")["parts"]] == [
        10,
        10,
        6,
    ]
    with pytest.warns(UserWarning):
        assert fedavg.Dataset("config.yml", 0, "validation").targets == [0, 0, 0, 1, 1, 1]
    run("fedavg_data", "pack", "set.tar")
    run("fedavg_launch", "--set", "data_path=set.tar", "--set", "shared_dir=packed")
    same_result("run", "packed")
    assert (
        "validation_fraction has no effect"
        in run_json("fedavg_data", "describe", "--set", "validation_fraction=0.1")["warnings"][0]
    )


def write_patients():
    rows = [(f"P{p:02}_{n}.png", p, "ab"[(p + n) % 2]) for p in range(30) for n in range(1 + p % 4)]
    put(*(f"set/images/{name}" for name, _, _ in rows))
    Path("labels.tsv").write_text(
        "file\tpatient\tlabel\n" + "".join("\t".join(map(str, row)) + "\n" for row in rows)
    )
    write_config(
        **TINY,
        data_path="set",
        shared_dir="run",
        num_partitions=3,
        labels_path="labels.tsv",
        group_column="patient",
        validation_fraction=0.2,
    )


def test_a_patient_stays_on_one_side_also_in_a_pack():
    write_patients()
    parts = run_json("fedavg_data", "partitions", "--indices")["parts"]
    patients = [{name.split("_")[0] for name in part["files"]} for part in parts]
    assert all(patients) and sum(map(len, patients)) == len(set.union(*patients)) == 30
    names = sorted(f"images/{name}" for name in os.listdir("set/images"))
    assert parts[0]["files"] == [names[index] for index in parts[0]["indices"]]
    run("fedavg_launch")
    assert not any(b"P01" in path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    run("fedavg_data", "pack", "set.tar")
    write_config(
        **TINY, data_path="set.tar", shared_dir="packed", num_partitions=3, validation_fraction=0.2
    )
    run("fedavg_launch")
    same_result("run", "packed")


@pytest.mark.parametrize("heading", ["PtID", "NHS number", "hospital_no"])
def test_an_unknown_id_that_repeats_may_be_a_patient(heading):
    def write(share):
        rows = [f"{n}.png,{n // share},{n % 2}" for n in range(12)]
        Path("set/labels.csv").write_text("\n".join([f"file,{heading},label", *rows]))

    put(*(f"set/{n}.png" for n in range(12)))
    write(share=1)
    assert describe("set")["groups"] == 0
    write(share=3)
    assert "set group_column" in run("fedavg_data", "describe", "set", status=2)
    assert describe("set", f"--set=group_column={heading}")["groups"] == 4


@pytest.mark.parametrize("form", ["patient{}_img{}", "Case_b0{}/slice_{}", "x_sub-{}_{}"])
def test_patients_in_paths_are_not_parted_unasked(form):
    names = [f"train/{p % 2}/{form.format(p, n)}.png" for p in range(4) for n in range(3)]
    put(*(f"set/{name}" for name in names), *(f"single/{name}" for name in names[::3]))
    assert "may be of one patient" in run("fedavg_data", "describe", "set", status=2)
    assert describe("single")["groups"] == describe("set", "--set=group_column=none")["groups"] == 0
    rows = [f"{name},{index // 3}" for index, name in enumerate(names)]
    Path("set/table.csv").write_text("\n".join(["file,patient", *rows]))
    assert describe("set")["groups"] == 4
    fill("faces", ["subject1", "subject2"])
    assert describe("faces")["classes"] == ["subject1", "subject2"]


def test_a_run_refuses_other_labels_but_not_another_way_of_saving_them():
    write_patients()
    run("fedavg_launch")
    table = Path("labels.tsv")
    table.write_text(table.read_text().replace("\t", ";"), encoding="utf-8-sig")
    run("fedavg_launch", "--set", "num_epochs=3")
    for old, new in [("P00_0.png;0;a", "P00_0.png;0;b"), ("P00_0.png;0;b", "P00_0.png;1;a")]:
        table.write_text(table.read_text().replace(old, new))
        assert "differ from this run's" in run(
            "fedavg_worker", "--id", 0, "--set", "num_epochs=4", status=2
        )


def events_of(process):
    return [
        json.loads(line) for line in process.communicate()[0].splitlines() if line.startswith("{")
    ]


def start_sites(start, count):
    write_config(
        **TINY,
        partition="own",
        classes=["cat", "sea lion"],
        shared_dir="run",
        num_partitions=count,
        give_up_after=3,
        worker_timeout=1,
    )
    return [
        start(
            "fedavg_worker",
            "--events",
            "--id",
            id,
            f"--set=data_path={id}",
            "--set=min_cell=1",
            stderr=-2,
        )
        for id in range(count)
    ]


def test_describe_and_the_workers_say_the_same(start):
    fill("0/train", ["cat", "sea lion"])
    fill("1/train", ["cat"])
    put("0/test/images/secret.png", "0/extra/1.png")
    warnings = [
        [event["text"] for event in events_of(site) if event["event"] == "warning"]
        for site in start_sites(start, 2)
    ]
    for id, heard in enumerate(warnings):
        assert heard[:-1] == describe(id)["warnings"]
        assert "validation has only" in heard[-1]  # That depends on the config.
    assert "secret.png" in "".join(warnings[0])
    assert not [path for path in Path("run").rglob("*.*") if b"secret.png" in path.read_bytes()]


def test_a_site_that_took_its_one_class_for_a_wrapper_is_stopped(start):
    fill("0", ["cat"])
    fill("1/cat", ["P1", "P2"])
    site = start_sites(start, 2)[1]
    assert "has the class 'P1', which is not among" in events_of(site)[-1]["text"]
    assert site.returncode == 2


def test_a_run_is_not_kept_in_the_folder_of_a_class():
    fill("set", ["input", "output"])
    write_config(**TINY, data_path="set", num_partitions=1)
    assert "set another shared_dir" in run("fedavg_worker", "--id", 0, status=2)
    assert len(os.listdir("set/output")) == 6


def test_a_set_larger_than_memory_streams_to_the_same_result():
    fill("set/train", count=400)
    fill("set/test", count=20)
    layers = [{"conv": {"channels": 4, "kernel": 8, "stride": 8}}, "max_pool", "flatten", "linear"]
    keys = {
        "layers": layers,
        "image_size": 512,
        "batch_size": 4,
        "augment": ["crop", "alternating_flip"],
    }
    write_config(**TINY | keys, data_path="set", shared_dir="run", num_partitions=2, threads=1)
    run("fedavg_worker", "--id", "0-1")
    Path("cache").mkdir()

    def capped(folder, status):
        return run(
            "fedavg_worker",
            "--id",
            "0-1",
            "--set",
            "shared_dir=capped",
            status=status,
            env=os.environ | {"TMPDIR": folder},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (500 << 20,) * 2),
        )

    assert "/dev/shm is in memory itself; set TMPDIR" in capped("/dev/shm", 1)
    if run("stat", "-fc", "%T", "cache").strip() == "tmpfs":
        pytest.skip("the tests' folder is in memory")
    capped("cache", 0)
    assert "stream from a cache" in Path("capped/log.txt").read_text()
    assert "stream" not in Path("run/log.txt").read_text() and not os.listdir("cache")
    same_result("run", "capped")
    assert (
        json.loads(Path("run/metrics_final.json").read_text())["loss"]
        == json.loads(Path("capped/metrics_final.json").read_text())["loss"]
    )
