"""Asynchronous rounds of Python workers, in an order that the tests enforce."""

import json
from pathlib import Path

import fedavg
import pytest
import torch
from helpers import run, run_json, side_by_side, wait_for, write_config
from safetensors import safe_open
from safetensors.torch import load_file

SAMPLES = [30, 10]


def federate(**keys):
    """Site 0 sends its first update after three models have been made without it."""
    common = {"shared_dir": "output", "num_partitions": 2, "num_epochs": 5, "give_up_after": 20}
    write_config(**common, async_buffer=1, keep_rounds="all", **keys)

    def site(own):
        model = torch.nn.ParameterDict({"w": torch.zeros(2000)})
        model.register_buffer("level", torch.zeros(1))
        scores = {"samples": 100, "accuracy": 0.9 if own else 0.1}
        with fedavg.Worker(model, id=own, evaluate=lambda: scores) as worker:
            for epoch in worker.epochs(samples=SAMPLES[own]):
                Path(f"began_{own}_{epoch}").touch()
                wait_for("began_0_0")
                if own == 0:
                    wait_for(f"output/model_combined_{2 if epoch == 0 else 4}.safetensors")
                elif epoch == 3:
                    wait_for("began_0_3")
                model["w"].data += 1 if own else 100
                model.level.fill_(2 if own else 10)

    side_by_side(site, range(2))


def contributors(index):
    with safe_open(f"output/model_combined_{index}.safetensors", "pt") as file:
        entries = json.loads(file.metadata()["contributors"])
    return [(entry["worker"], entry.get("staleness", 0)) for entry in entries]


@pytest.mark.parametrize("compression", ["none", "int8"])
def test_a_late_change_counts_once_with_its_staleness_weight(compression):
    federate(compression=compression)
    assert [contributors(i) for i in range(5)] == 3 * [[(1, 0)]] + [[(0, 3), (1, 0)], [(1, 0)]]
    model = load_file("output/model_combined_3.safetensors")
    weight = (1 + 3) ** -0.5
    torch.testing.assert_close(model["w"], torch.full([2000], 3 + (30 * weight * 100 + 10) / 40))
    assert model["level"].item() == 2 + 30 * weight * (10 - 2) / 40
    assert run("fedavg_inspect", "audit", "output").count("agrees") == 5
    assert run_json("fedavg_status", "output")["warnings"] == []


def test_one_that_is_too_old_is_left_out_and_named(capfd):
    federate(max_staleness=2)
    assert load_file("output/model_final.safetensors")["w"][0] == 5
    assert "an update of worker 0 has been left out" in capfd.readouterr().err
    assert "no update of worker 0 has counted" in run("fedavg_status", "output")


def test_figures_of_different_sites_are_never_compared():
    federate()
    with safe_open("output/model_best.safetensors", "pt") as best:
        assert best.metadata()["round"] == "4"
    with pytest.raises(fedavg.Error, match="patience cannot judge"):
        federate(patience=1)


def test_a_site_that_has_missed_rounds_takes_the_model_alone():
    federate(compression="int8")
    last = json.loads(Path("output/workers/0.jsonl").read_text().splitlines()[-1])
    assert last["bytes_received"] == Path("output/model_combined_2.safetensors").stat().st_size
