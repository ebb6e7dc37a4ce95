"""Inputs other than RGB squares, and targets other than one class, against NumPy and Pillow."""

import os
from pathlib import Path

import fedavg
import numpy as np
import pytest
from helpers import run, run_json, side_by_side, write_config
from PIL import Image, ImageOps

pytestmark = pytest.mark.filterwarnings("ignore:.*no test")
RANDOM = np.random.default_rng(0)
AS_BYTES = {"normalize_mean": 0, "normalize_std": 1 / 255}


def configure(data_path, **keys):
    write_config(**{"data_path": data_path, "num_partitions": 1, "validation_fraction": 0} | keys)


def read(data_path, split="train", **keys):
    """The inputs and targets, which a pack of the set must give too."""
    found = []
    for path in (data_path, "again.tar"):
        configure(path, **keys)
        data = fedavg.Dataset("config.yml", 0, split)
        found.append([np.stack([np.asarray(pair[i]) for pair in data]) for i in (0, 1)])
        if path == data_path:
            run("fedavg_data", "pack", "again.tar")
            keys = {k: v for k, v in keys.items() if not k.endswith(("_column", "_path"))}
    os.remove("again.tar")
    assert all(map(np.array_equal, *found))
    return found[0]


def describe(data_path, **keys):
    configure(data_path, **keys)
    return run_json("fedavg_data", "describe")


def refusal(data_path, status=2, **keys):
    configure(data_path, **keys)
    return run("fedavg_data", "pack", "never.tar", status=status)


def save(path, values, palette=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.asarray(values))
    if palette:
        image.putpalette(palette)
    image.save(path, optimize=False)
    return image


def noise(*shape, below=256):
    return RANDOM.integers(0, below, shape, np.uint8)


def fitted(image, fit, height, width, method, fill=0):
    if fit == "pad":
        return np.asarray(ImageOps.pad(image, (width, height), method, fill))
    w, h = image.size
    size = (height * w // h, height) if w * height > h * width else (width, width * h // w)
    size = size if fit == "crop" else (width, height)
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    return np.asarray(image.resize(size, method).crop((left, top, left + width, top + height)))


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
@pytest.mark.parametrize(("mode", "size"), [("L", [12, 20]), ("RGB", [21, 10])])
def test_pictures_and_masks_are_fitted_as_pillow_does(fit, mode, size):
    images, masks = [], []
    for index, shape in enumerate([(31, 17), (9, 40), size, (24, 40), (5, 5), (42, 35)]):
        images.append(save(f"set/images/{index}.png", noise(*shape, 3)).convert(mode))
        masks.append(save(f"set/masks/{index}.png", noise(*shape, below=3)))
    keys = {"task": "segmentation", "channels": len(mode), "image_size": size, "fit": fit}
    inputs, targets = read("set", **keys, **AS_BYTES)
    for found, image in zip(inputs.round(), images, strict=True):
        wanted = np.atleast_3d(fitted(image, fit, *size, Image.Resampling.BILINEAR))
        assert np.array_equal(found, wanted.transpose(2, 0, 1))
    for found, mask in zip(targets, masks, strict=True):
        assert np.array_equal(found, fitted(mask, fit, *size, Image.Resampling.NEAREST, 255))


def test_a_flat_input_takes_pictures_of_as_many_values():
    x = noise(4, 6, 5)
    for index, picture in enumerate(x):
        save(f"set/{index // 2}/{index}.png", picture)
    inputs, _ = read("set", channels=30, image_size=1, **AS_BYTES)
    assert np.array_equal(inputs.round(), x.reshape(4, 30))
    assert "5x6 pixels do not make" in refusal("set", channels=31, image_size=1)


@pytest.mark.parametrize(
    ("shape", "kind"),
    [((7,), "u1"), ((7,), "i2"), ((2, 9), "f2"), ((2, 9), "i8"), ((3, 4, 5), "f4"), ((5, 4), "?")],
)
def test_numbers_are_taken_as_they_are(shape, kind):
    x = (RANDOM.normal(size=(6, *shape)) * 100).astype("i8" if kind == "u1" else "f8")
    x, y = (x > 0 if kind == "?" else x).astype(kind), RANDOM.normal(size=(6, 2))
    np.savez("set.npz", x_train=x, y_train=y)
    inputs, targets = read("set.npz", task="regression")
    assert np.array_equal(inputs, x.astype("f4")) and np.array_equal(targets, y.astype("f4"))


def test_numbers_are_reshaped_but_never_resized():
    x = RANDOM.normal(size=(4, 6, 5)).astype("f4")
    np.savez("set.npz", x_train=x, y_train=[0, 1, 0, 1])
    assert np.array_equal(read("set.npz", channels=1, image_size=[6, 5])[0], x[:, None])
    assert np.array_equal(read("set.npz", channels=30, image_size=1)[0], x.reshape(4, 30))
    assert "the model takes [1, 5, 6]" in refusal("set.npz", channels=1, image_size=[5, 6])
    assert "are for pictures" in refusal("set.npz", fit="crop")
    assert "shape" not in describe("set.npz", pixel_range=[-3, 3])


def test_integers_for_a_sequence_or_a_row_are_no_pictures():
    x = RANDOM.integers(-30000, 30000, (4, 3, 20), "i2")
    sequence = {"channels": 3, "image_size": [1, 20]}
    np.savez("set.npz", x_train=x, y_train=[0, 1, 0, 1])
    assert np.array_equal(read("set.npz", **sequence)[0], x)
    assert np.array_equal(read("set.npz", channels=60, image_size=1)[0], x.reshape(4, 60))
    run("fedavg_data", "pack", "set.npz", "pictures.tar")
    assert "32x32 pixels do not make" in refusal("pictures.tar", **sequence)
    np.savez("set.npz", x_train=x.transpose(0, 2, 1).copy(), y_train=[0, 1, 0, 1])
    assert "shape [20, 3], but the model takes [3, 20]" in refusal("set.npz", **sequence)


def test_words_name_the_numbers_of_an_array_but_not_of_folders():
    np.savez("set.npz", x_train=noise(4, 5), y_train=[2, 0, 1, 2])
    assert read("set.npz", classes=["normal", "af", "other"])[1].tolist() == [2, 0, 1, 2]
    assert read("set.npz", classes=[2, 1, 0])[1].tolist() == [0, 2, 1, 0]
    assert "the class '2'" in refusal("set.npz", classes=["normal", "af"])
    assert "the class '2'" in refusal("set.npz", classes=[1, 0, "other"])
    for label in 0, 1:
        save(f"set/{label}/1.png", noise(4, 4))
    assert "the class '0'" in refusal("set", classes=["cat", "dog"])


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (RANDOM.integers(-30000, 30000, (4, 12, 50), "i2"), "cut to 8 bits"),
        (RANDOM.normal(size=(4, 8, 8, 3)), "read as 8 channels"),
    ],
)
def test_a_doubtful_reading_of_an_array_is_told(x, words):
    np.savez("set.npz", x_train=x, y_train=[0, 1, 0, 1])
    assert words in describe("set.npz")["warnings"][0]


def test_targets_and_masks_in_arrays_stay_with_their_examples():
    x, y, masks = noise(9, 4, 6), noise(9, 3, below=2), noise(9, 1, 4, 6, below=3).astype("i8")
    x[5] = x[0]  # A copy in the test set is left out.
    keys, kept = {"channels": 1, "image_size": [4, 6]}, [4, 6, 7, 8]
    for task, targets, wanted in [("multilabel", y, y), ("segmentation", masks, masks[:, 0])]:
        np.savez("set.npz", x_train=x[:4], y_train=targets[:4], x_test=x[4:], y_test=targets[4:])
        with pytest.warns(UserWarning, match="left out 1 of the 5 test examples"):
            assert np.array_equal(read("set.npz", "test", task=task, **keys)[1], wanted[kept])
    assert "0 or 1, and not 2" in refusal("set.npz", 1, task="multilabel")
    np.savez("set.npz", x_train=x[:, None] / 7, y_train=masks)
    assert np.array_equal(read("set.npz", task="segmentation")[1], masks[:, 0])
    assert "packed for task: segmentation" in (
        run("fedavg_data", "pack", "masks.tar", "--set", "data_path=set.npz") + refusal("masks.tar")
    )


TABLE = (
    "age,patient,dose,label,split\n61,a,0.5,ill,train\n47,b,-2e1,well,train\n30,c,1.25,ill,test\n"
)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeffVisits, 2024\r\n\r\n" + TABLE.replace("\n", ",\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ";").replace(".", ",").replace("61", "61,000"),
    ],
)
def test_a_table_of_numbers_is_a_data_set(text):
    Path("set.csv").write_text(text)
    inputs, labels = read("set.csv")
    assert inputs.tolist() == [[61, 0.5], [47, -20]] and labels.tolist() == [0, 1]
    table = describe("set.csv")
    assert (table["features"], table["groups"]) == (["age", "dose"], 2)
    assert table["parts"][1]["class_counts"] == [1, 0]


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        ("0.5", "", 1, "line 2: the column 'dose' is empty"),
        ("well", "", 1, "line 3: the column 'label' is empty"),
        ("0.5", "NaN", 1, "line 2: the column 'dose' has 'NaN'"),
        ("0.5", "1e39", 1, "no finite number"),
        ("0.5", '"1,234"', 1, "has '1,234'"),
        ("0.5", "1,5", 1, "line 2: it has 6 cells"),
        ("age", "PassengerId", 2, "looks like an id or an index"),
        ("age", "Dose", 2, "two columns are headed"),
        ("label", "outcome", 2, "set label_column"),
        ("c,", "a,", 2, "put one group (group_column) among both"),
        (TABLE, "1,2,ill\n3,4,ill\n", 1, "line 1 looks like an example"),
        (TABLE, "a;label\n1,5;x\n1.234;y\n", 1, "the other decimal mark"),
        (TABLE, "a\tlabel\n950\tx\n1,099\t1,2\n", 1, "'1,099', whose mark may be for thousands"),
        (TABLE, "a;label\n950;x\n1.099;y\n", 1, "'1.099', whose mark may be for thousands"),
    ],
)
def test_a_faulty_table_is_refused(old, new, status, words):
    Path("set.csv").write_text(TABLE.replace(old, new))
    assert words in refusal("set.csv", status)


def test_columns_go_by_their_names():
    Path("set").mkdir()
    Path("set/train.csv").write_text(",id,a,b,u,v\n0,7,1,true,5,6\n1,8,3,false,7,8\n")
    Path("set/test.csv").write_text("v,u,b,a\n1,2,3,4\n6,5,1,1\n")
    Path("set/val.csv").write_text("a,b\n1,2\n")
    keys = {"task": "regression", "label_column": ["u", "v"], "ignore": ["ID"]}
    with pytest.warns(UserWarning) as warned:
        inputs, targets = read("set", "test", **keys, classes=["v", "u"])
    assert inputs.tolist() == [[4, 3], [1, 1]] and targets.tolist() == [[1, 2], [6, 5]]
    for words in "left out column 1", "val.csv: it lacks the column 'u'", "equal a training":
        assert any(words in str(warning.message) for warning in warned)
    assert "but the model 1" in refusal("set", **keys, classes=["u"])
    assert "needs task: multilabel or regression" in refusal("set", label_column=["u", "v"])


@pytest.mark.parametrize("split", ["test", "validation"])
def test_copied_rows_are_refused_unless_chance_explains_them(split):
    Path("set").mkdir()
    Path(f"set/{split}.csv").write_text("a,label\n0.5,0\n1.5,1\n2.5,0\n")
    rows = "".join(f"{row}.5,{row % 2}\n" for row in range(8))
    Path("set/train.csv").write_text("a,label\n" + rows)
    assert "are copies of training examples" in refusal("set")
    Path("set/train.csv").write_text("a,label\n" + 2 * rows)
    with pytest.warns(UserWarning, match="equal a training example"):
        assert len(read("set", split)[0]) == 3


def test_pictures_take_targets_from_a_table():
    for name in "train/1", "train/2", "train/3", "test/4":
        save(f"set/{name}.png", noise(4, 4))
    Path("set/train.csv").write_text("file,age,a,b\n2.png,50,1,1\n1.png,60.5,0,1\n3.png,,,\n")
    Path("set/test.csv").write_text("file,b,a,age\n4.png,0,1,70\n")
    keys = {"task": "multilabel", "label_column": ["a", "b"]}
    with pytest.warns(UserWarning, match="3.png: the table has an empty label"):
        assert read("set", **keys)[1].tolist() == [[0, 1], [1, 1]]
        assert read("set", "test", **keys)[1].tolist() == [[1, 0]]
        assert read("set", task="regression", label_column="age")[1].tolist() == [[60.5], [50]]
    assert describe("set", **keys)["parts"][0]["class_counts"] == [1, 2]
    assert "line 2: the column 'age'" in refusal("set", 1, task="multilabel", label_column="age")
    assert "label_column" in refusal("set", task="regression")


@pytest.mark.parametrize("task", ["multilabel", "regression", "segmentation"])
@pytest.mark.parametrize("way", ["column", "tables", "lists"])
def test_a_table_or_a_list_gives_the_split_in_any_task(task, way):
    rows = {"train": "0.png,0,1", "val": "1.png,1,1", "test": "2.png,1,0"}
    masks = noise(3, 4, 4, below=2)
    for index in range(3):
        save(f"set/images/{index}.png", noise(4, 4))
        if task == "segmentation":
            save(f"set/masks/{index}.png", masks[index])
    if way == "column":
        lines = [f"{row},{part}" for part, row in rows.items()]
        Path("set/all.csv").write_text("\n".join(["file,a,b,split", *lines]))
    for part, row in rows.items():
        if way == "tables":
            Path(f"set/{part}.csv").write_text(f"file,a,b\n{row}\n")
        if way == "lists":
            Path(f"set/{part}.txt").write_text(row[:5])
    keys, wanted = {"image_size": 4}, masks
    if task != "segmentation":
        keys, wanted = {"label_column": ["a", "b"]}, [[0, 1], [1, 1], [1, 0]]
        if way == "lists":
            Path("set/all.csv").write_text("\n".join(["file,a,b", *rows.values()]))
    for split, target in zip(["train", "validation", "test"], wanted, strict=True):
        configure("set", task=task, **keys)
        ((_, found),) = fedavg.Dataset("config.yml", 0, split)
        assert np.array_equal(found, target)


@pytest.mark.parametrize(
    ("image", "mask", "keys"),
    [
        ("set/{}/images/{}.jpg", "set/{}/masks/{}.png", {}),
        ("set/seg/images/{}/{}.png", "set/seg/annotations/{}/{}.png", {}),
        ("set/{}/x{}.png", "set/{}/x{}_mask.png", {}),
        ("set/{}/image_{}.png", "set/{}_masks/mask_{}.gif", {}),
        ("set/{}/{}/image.png", "set/{}/{}/mask.png", {}),
        ("set/{}/cxr/{}.png", "set/{}/lungs/{}.png", {"labels_path": "lungs"}),
        ("set/{}/{}.png", "drawn/{}/{}.png", {"labels_path": "drawn"}),
    ],
)
def test_masks_are_found_by_their_names(image, mask, keys):
    masks = noise(2, 3, 4, 4, below=2)
    for part, split in enumerate(["train", "test"]):
        for index in range(3):
            save(image.format(split, index), noise(4, 4))
            save(mask.format(split, index), masks[part, index] * 255)
    for part, split in enumerate(["train", "test"]):
        found = read("set", split, task="segmentation", image_size=4, **keys)[1]
        assert np.array_equal(found, masks[part])


def with_masks(*masks, name="png", palette=None):
    for index, values in enumerate(masks):
        save(f"set/images/{index}.png", noise(1, 4))
        save(f"set/masks/{index}.{name}", np.array([values], "u1"), palette)
    return {"task": "segmentation", "image_size": [1, 4]}


@pytest.mark.parametrize(
    ("values", "options", "classes", "wanted"),
    [
        ([0, 1, 2, 255], {}, None, [0, 1, 2, 255]),
        ([0, 1, 2, 255], {"palette": list(range(256)) * 3}, None, [0, 1, 2, 255]),
        ([0, 1, 2, 1], {"palette": list(range(9)), "name": "gif"}, None, [0, 1, 2, 1]),
        ([1, 0, 0, 1], {"palette": [255] * 3 + [0] * 3}, None, [0, 1, 1, 0]),
        ([0, 0, 255, 0], {}, ["air", "lung"], [0, 0, 1, 0]),
        ([0, 3, 3, 0], {}, ["a", "b", "c", "d", "e"], [0, 3, 3, 0]),
        ([0, 128, 255, 0], {}, [0, 255, 128], [0, 2, 1, 0]),
    ],
)
def test_a_masks_values_become_classes(values, options, classes, wanted):
    keys = with_masks(values, **options) | ({"classes": classes} if classes else {})
    assert read("set", **keys)[1].tolist() == [[wanted]]


@pytest.mark.parametrize(
    ("masks", "keys", "status", "words"),
    [
        ([[0, 128, 255, 0]], {}, 2, "(0, 128 and 255) do not look like numbers of classes"),
        ([[0, 1, 1, 0], [0, 255, 0, 0]], {}, 2, "0.png, and others 0 and 255, such as masks/1.png"),
        ([[0, 255, 0, 0]], {"classes": ["a", "b", "c"]}, 2, "255 may be any of the 3"),
        ([[0, 1, 2, 0]], {"classes": ["a", "b"]}, 2, "the class '2'"),
        ([[[0, 0, 0], [9, 0, 0]] * 2], {}, 1, "masks/0.png: the mask has colours"),
        ([[0, 1, 0]], {}, 2, "1 high and 3 wide, but its input 1 and 4"),
        ([[0, 1, 0, 0]], {"task": "multiclass"}, 2, "set task: segmentation"),
        ([[0, 1, 0, 0]], {"labels_path": "nowhere"}, 2, "there are none"),
    ],
)
def test_doubtful_masks_are_refused(masks, keys, status, words):
    assert words in refusal("set", status, **with_masks(*masks) | keys)


def test_a_changed_mask_changes_the_checksum():
    before = describe("set", **with_masks([0, 1, 0, 0]))
    save("set/masks/0.png", np.array([[1, 1, 0, 0]], "u1"))
    assert describe("set", task="segmentation")["checksum"] != before["checksum"]


def test_each_group_is_a_client_that_validates_and_tests_on_its_own_rows():
    users = RANDOM.choice(list("abc"), 200).tolist() + ["d"]
    rows = [
        f"{i / 8},{user},{i % 2},{'test' if i < 20 else 'train'}" for i, user in enumerate(users)
    ]
    Path("set.csv").write_text("\n".join(["x,user,label,split", *rows]))
    keys = {"partition": "group", "group_column": "user", "validation_fraction": 0.9}
    configure("set.csv", **keys, num_partitions=4)
    parts = run_json("fedavg_data", "partitions", "--indices")["parts"]
    held = [{users[20 + index] for index in part["indices"]} for part in parts]
    assert held == [{user} for user in dict.fromkeys(users[20:])] + [set("abc")]
    said = run("fedavg_data", "partitions", "--set", "num_partitions=3", status=2)
    assert "needs num_partitions: 4" in said


def test_sites_must_have_the_same_columns_in_the_same_order():
    keys = {"partition": "own", "num_partitions": 2, "classes": [0, 1], "shared_dir": "run"}
    configure("0.csv", **keys, model_name="custom", layers=["flatten", "linear"])
    for site, header in enumerate(["a,b,c,label", "a,c,b,label"]):
        Path(f"{site}.csv").write_text(f"{header}\n1,2,3,0\n4,5,6,1\n")

    def work(site):
        return run("fedavg_worker", "--id", site, "--set", f"data_path={site}.csv", status=2)

    assert "feature 2 is 'c' at worker 1, but 'b' here" in side_by_side(work, [0, 1])[0]
