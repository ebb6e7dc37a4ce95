"""fedavg.sum and fedavg_data statistics."""

import math
import re
import subprocess
from pathlib import Path

import fedavg
import numpy as np
import pandas
import pytest
import torch
from fedavg import _sum
from helpers import run, run_json, side_by_side, write_config
from hospitals import (
    CLASSES,
    SITES,
    at_all_sites,
    joined_labels,
    read,
    site_options,
    write_hospitals,
)
from opacus.accountants import RDPAccountant
from PIL import Image
from safetensors.numpy import load_file
from test_privacy import make_roster

MASKS = {"secure_aggregation": True, "roster": "roster"}


@pytest.fixture(autouse=True)
def first_calls():
    _sum._finished.clear()


def sum_at(id, arrays):
    return fedavg.sum(arrays, id=id, settings={"private_dir": f"site{id}"})


def three_sites(**keys):
    make_roster(3)
    write_config(shared_dir="run", num_partitions=3, **keys)


def arrays_of(id):
    rng = np.random.default_rng(id)
    return {
        "wide": np.array(
            [[2**63 - 1, -(2**63), 2**53 + 1], [-(2**63) + 1, 5, 2**61], [2**62, 7, 1]][id]
        ),
        "unsigned": np.array([2**64 - 3, 1, 1][id], "u8"),
        "bytes": rng.integers(0, 256, (2, 3), "u1").T,
        "flags": np.array([True, id == 0]),
        "floats": rng.normal(size=50) * 10.0 ** rng.integers(-15, 30, 50),
        "cancelling": [1e20, 3.0, -1e20][id],
        "tensor": torch.full((2,), id + 0.5, dtype=torch.bfloat16),
        "none": np.zeros((0, 4), "i2"),
    }


@pytest.mark.parametrize("keys", [{}, MASKS, MASKS | {"encrypt": True}])
def test_sums_are_exact(keys):
    three_sites(**keys)
    given = [arrays_of(id) for id in range(3)]
    for total in side_by_side(lambda id: sum_at(id, given[id]), range(3)):
        for name in ("wide", "unsigned", "bytes", "flags", "none"):
            wanted = sum(own[name].astype(object) for own in given)
            assert np.array_equal(total[name].astype(object), wanted), name
            assert total[name].dtype == ("u8" if name == "unsigned" else "i8")
        wanted = [
            math.fsum(values) for values in zip(*(own["floats"] for own in given), strict=True)
        ]
        assert total["floats"] == pytest.approx(wanted, rel=1e-15, abs=0)
        assert total["cancelling"] == 3 and total["tensor"].tolist() == [4.5, 4.5]
    assert bool(list(Path("run/sums/0/state").glob("sum_*_*"))) == (not keys)


def test_calls_go_in_order_and_a_restart_gets_the_same_or_is_refused():
    three_sites(**MASKS)

    def site(id):
        return [int(sum_at(id, {"n": id * step})["n"]) for step in (0, 1, 5)]

    assert side_by_side(site, range(3)) == [[0, 3, 15]] * 3
    _sum._finished.clear()
    assert site(2) == [0, 3, 15]
    _sum._finished.clear()
    with pytest.raises(fedavg.Error, match="given other values"):
        sum_at(2, {"n": 9})
    _sum._finished.clear()
    with pytest.raises(fedavg.Error, match=r"has n as .I64\[\].*this site as .I64\[2\]"):
        sum_at(1, {"n": [1, 2]})


def test_a_sum_that_cannot_be_right_is_refused():
    three_sites()

    def site(id):
        with pytest.raises(fedavg.Error, match="the sum of n does not fit"):
            sum_at(id, {"n": 2**62})

    side_by_side(site, range(3))
    for value, words in [
        (math.nan, "not finite"),
        (1e40, "not below"),
        (np.complex64(1), "no sum"),
    ]:
        with pytest.raises(fedavg.Error, match=words):
            fedavg.sum({"n": value}, id=0, settings={"shared_dir": "other"})
    with pytest.raises(fedavg.Error, match="no noise covers"):
        fedavg.sum({"n": 1}, id=0, settings={"privacy": "example", "privacy_epsilon": 1})
    assert not Path("other").exists()


def statistics(*options, ids=range(3), folder="run"):
    at_all_sites("fedavg_data", "statistics", f"--set=shared_dir={folder}", *options, ids=ids)
    found = read(f"{folder}/statistics/statistics.json")
    return found, {split["name"]: split for split in found["splits"]}


def tally(name, rows):
    return {"name": name, "people": rows.patient.nunique(), "examples": len(rows)}


def moments(name, values):
    found = {
        "name": name,
        "examples": values.count(),
        "mean": values.mean(),
        "deviation": values.std(),
    }
    return {
        key: value if key == "name" else pytest.approx(value, rel=1e-9)
        for key, value in found.items()
    }


@pytest.mark.parametrize("masked", [False, True])
def test_statistics_are_those_of_the_joined_data(masked):
    write_hospitals(masked=masked)
    found, splits = statistics()
    rows = joined_labels()
    pictures = [np.array(Image.open(f"data{row.site}/{row.file}")) for row in rows.itertuples()]
    rows[["height", "width"]] = [picture.shape[:2] for picture in pictures]
    names = {"training": "train", "validation": "val", "test": "test", "all": None}
    assert list(splits) == list(names) and found["withheld"] == []
    for name, folder in names.items():
        split, own = splits[name], rows[rows.split == folder] if folder else rows
        assert split.items() >= tally(name, own).items()
        assert split["classes"] == [tally(each, own[own.diagnosis == each]) for each in CLASSES]
        bands = [("up to 32", 0), ("33 to 64", 1), ("65 to 128", 2)]
        assert split["sizes"][:3] == [tally(band, own[own.site == id]) for band, id in bands]
        assert split["sides"] == [moments(side, own[side]) for side in ("height", "width")]
        assert split["columns"] == [moments(column, own[column]) for column in ("age", "dose")]
    pixels = np.concatenate([picture.reshape(-1, 3) for picture in pictures])
    assert found["intensities"] == [np.bincount(own, minlength=256).tolist() for own in pixels.T]
    said = run("fedavg_report", "run", "--figures", "figures", "--table", "text")
    assert re.search(r"People: malignant( +30 \(27.0%\)){3} +90 ", said)
    assert f"{rows.age.mean():.1f} ± {rows.age.std():.1f}\n" in said
    assert Path("figures/intensities.svg").exists()
    assert run("fedavg_data", "statistics", *site_options(1), "--set=learning_rate=1") == said


def test_statistics_withhold_small_cells():
    write_hospitals([SITES[0], ((9, 3, 9), 12, 25), ((1, 2, 0), 12, 0)])
    found, splits = statistics()
    rows = joined_labels().query("split == 'test'")
    assert splits["test"].items() >= tally("test", rows[rows.site < 2]).items()
    first = rows[rows.site == 0]
    wanted = [tally(name, first[first.diagnosis == name]) for name in CLASSES]
    assert splits["test"]["classes"] == [*wanted, tally(None, rows[rows.site == 1])]
    sent = [load_file(path) for path in sorted(Path("run/statistics/state").glob("sum_*_*"))]
    assert not sent[1]["test/classes"].any() and sent[1]["test/all"].all()
    assert not any(values.any() for name, values in sent[2].items() if name.startswith("t"))
    said = run("fedavg_report", "run")
    assert "test/classes at site 1" in said and "test/all at site 2" in said

    masks = ["--set=secure_aggregation=true", "--set=roster=roster"]
    assert statistics(*masks, folder="masked")[1]["test"]["classes"][1]["people"] == 13
    found, splits = statistics(*masks, "--set=min_cell=14", folder="strict")
    assert splits["test"]["classes"][1]["people"] is None and found["withheld"][0]["site"] is None


def test_a_column_of_two_values_is_withheld_if_one_is_rare():
    write_hospitals()
    for id in range(3):
        rows = pandas.read_csv(f"data{id}/labels.csv")
        rare = rows.patient.isin(rows.patient.unique()[: 9 if id else 4])
        rows.assign(hiv=np.where(rare, "yes", "no")).to_csv(f"data{id}/labels.csv", index=False)
    found, splits = statistics()
    assert found["withheld"] == [{"site": 0, "what": "training/column/hiv"}]
    rows = joined_labels([1, 2]).query("split == 'train'")
    assert splits["training"]["columns"][2] == moments("hiv", rows.hiv == "yes")


def test_a_column_that_cannot_be_trusted_is_named_and_spoils_no_other():
    write_hospitals(SITES[:1], group_column="patient")
    rows = pandas.read_csv("data0/labels.csv")
    others = {"wbc": [f"{950 + n:,}" for n in rows.index], "MRN": rows.index}
    others |= {"weight": rows.age.astype(str).where(rows.index != 3, ">89")}
    rows.assign(**others).to_csv("data0/labels.csv", index=False, sep="\t")
    command = ["fedavg_data", "statistics", *map(str, site_options(0))]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert re.findall(r"fedavg_data: '(\w+)' is left out", said) == ["wbc", "weight"]
    found = read("run/statistics/statistics.json")["splits"][-1]["columns"]
    assert found == [moments(name, rows[name]) for name in ("age", "dose")]


def test_a_damaged_part_of_a_sum_is_sent_again(start):
    write_hospitals()
    first = start("fedavg_data", "statistics", *site_options(0))
    while not (parts := list(Path("run/statistics/state").glob("sum_*_0.safetensors"))):
        assert first.poll() is None
    parts[0].write_bytes(parts[0].read_bytes()[:-8])
    assert statistics(ids=[1, 2])[1]["all"]["examples"] == len(joined_labels())
    assert first.wait() == 0


def test_statistics_of_a_packed_table():
    table = pandas.DataFrame(np.random.default_rng(0).integers(0, 99, (30, 2)), columns=["a", "b"])
    table.assign(label=[0, 1] * 15).to_csv("table.csv", index=False)
    run("fedavg_data", "pack", "table.csv", "table.tar")
    write_config(shared_dir="run", num_partitions=1, data_path="table.tar")
    (split, _) = run_json("fedavg_data", "statistics", "--id", 0)["splits"]
    assert split["columns"] == [moments(name, values) for name, values in table.items()]


def test_statistics_of_tables_as_they_are_saved():
    rng = np.random.default_rng(0)
    tables = [
        pandas.DataFrame(rng.normal(50, 9, (40, 3)), columns=["a", "größe", "y"]) for _ in range(2)
    ]
    tables[0].to_csv("table0.csv", index=False)
    tables[1].to_csv("table1.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    write_config(
        shared_dir="run",
        partition="own",
        num_partitions=2,
        task="regression",
        label_column="y",
        classes=["y"],
    )
    side_by_side(
        lambda id: run("fedavg_data", "statistics", "--id", id, f"--set=data_path=table{id}.csv"),
        [0, 1],
    )
    split = read("run/statistics/statistics.json")["splits"][-1]
    for entry, (name, values) in zip(split["columns"], pandas.concat(tables).items(), strict=True):
        assert (entry["name"], split["people"]) == (name, None)
        assert [entry["mean"], entry["deviation"]] == pytest.approx([values.mean(), values.std()])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("unit", ["person", "example"])
def test_under_privacy_statistics_are_noised_and_charged(unit, masked, same_secrets):
    write_hospitals(masked=masked, privacy=unit, privacy_epsilon=3)
    assert "privacy_total" in run("fedavg_data", "statistics", *site_options(0), status=2)
    cap = "--set=privacy_total=3.5"
    found, splits = statistics(cap)
    (account,) = read("site0/ledger/0.json")["runs"].values()
    accountant = RDPAccountant()
    accountant.history = [(account["noise"], 1, account["steps"])]
    assert found["privacy"]["epsilon"] == pytest.approx(accountant.get_epsilon(1e-5), rel=1e-3)
    deviation = account["noise"] * math.sqrt(3 * (4 if unit == "person" else 2))
    assert found["privacy"]["deviation"] == pytest.approx(deviation)
    key, other = ("people", "examples")[:: 1 if unit == "person" else -1]
    errors, rows = [], joined_labels()
    for name, folder in {"training": "train", "validation": "val", "test": "test"}.items():
        own = rows[rows.split == folder]
        assert splits[name][other] is None and splits[name]["columns"] == []
        for entry in splits[name]["classes"]:
            errors.append(entry[key] - tally("", own[own.diagnosis == entry["name"]])[key])
    assert (
        0.5 < np.sqrt(np.mean(np.square(errors))) / deviation < 1.6 and found["intensities"] == []
    )

    assert statistics(cap)[0] == found  # The same again costs nothing, and another is too dear.
    again = ["fedavg_data", "statistics", cap, "--set=shared_dir=again", *site_options(0)]
    assert "budget" in run(*again, status=1)
