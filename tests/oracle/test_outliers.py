"""A wild update, on each way that one is taken in; and the robust strategies with few sites."""

import json
import os
from pathlib import Path
from typing import Any

import fedavg
import numpy as np
import pytest
import torch
from helpers import run, side_by_side, wait_for, write_config
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

WILD = 10000.0


def configure(sites: int, **keys: Any) -> None:
    common = {"num_epochs": 1, "keep_rounds": "all", "give_up_after": 30, "shared_dir": "output"}
    write_config(**common | keys, num_partitions=sites)


def take_part(own: int, step: float, samples: int = 10, name: str = "weight", **keys: Any) -> Any:
    """Adds `step` to one tensor of ones in each round. Gives its last value, or the error."""
    model = {"weight": np.ones(1, "float32"), "running_var": np.ones(1, "float32")}
    try:
        with fedavg.Worker(model, id=own, settings=keys) as worker:
            for _ in worker.rounds(samples=samples):
                model[name] += step
    except fedavg.Error as failure:
        return str(failure)
    return float(model[name][0])


def federate(steps: list[float], **keys: Any) -> list[Any]:
    configure(len(steps), **keys)
    return side_by_side(lambda own: take_part(own, steps[own]), range(len(steps)))


def recorded(key: str, round: int = 0) -> Any:
    facts = safe_open(f"output/model_combined_{round}.safetensors", "np").metadata()
    return json.loads(facts.get(key, "null"))


@pytest.mark.parametrize(
    ("steps", "keys", "wanted"),
    [
        ([0, 0, WILD], {}, 1),
        ([WILD, 0.25, 0.5], {}, 1.375),
        ([0.25, WILD, 0.5], {"strategy": "fedavgm", "server_learning_rate": 2}, 1.75),
        ([0.25, WILD, 0.5], {"compression": "topk", "topk_fraction": 1}, 1.375),
        ([0.25, WILD, 0.5], {"async_buffer": 3}, 1.375),
        ([0.25, WILD, 0.5, WILD, 0.75], {"strategy": "trimmed_mean"}, 1.5),
    ],
)
def test_a_wild_update_is_set_aside(steps: list[float], keys: Any, wanted: float) -> None:
    assert federate(steps, **keys) == pytest.approx([wanted] * len(steps), abs=0.01)
    honest = [own for own, step in enumerate(steps) if step != WILD]
    assert [entry["worker"] for entry in recorded("contributors")] == honest
    assert "set aside in 1, so the model has learnt nothing" in run("fedavg_status", "output")
    assert "round 0: agrees" in run("fedavg_inspect", "audit", "output")


def test_a_wild_statistic_is_set_aside() -> None:
    configure(3)
    steps = [0.25, 0.5, 1e6]
    found = side_by_side(lambda own: take_part(own, steps[own], name="running_var"), range(3))
    assert found == [1.375] * 3


def test_a_late_wild_update_is_set_aside() -> None:
    configure(4, async_buffer=3, num_epochs=2)

    def site(own: int) -> float:
        model = {"weight": np.ones(1, "float32")}
        with fedavg.Worker(model, id=own) as worker:
            for number in worker.rounds(samples=10):
                model["weight"] += WILD if own == 3 else 0.5
                if own == 3:
                    Path("begun").touch()
                    wait_for(f"output/model_combined_{number}.safetensors")
                else:
                    wait_for("output/model_3_0.safetensors" if number else "begun")
        return float(model["weight"][0])

    assert side_by_side(site, range(4)) == [2] * 4
    assert recorded("incidents", 1)["3"]["set_aside"] == 1
    assert run("fedavg_inspect", "audit", "output").count("agrees") == 2


def test_who_leads_and_a_restart_change_no_bit() -> None:
    steps = [0.1, WILD, 0.3, 0.7]
    calm = federate(steps, shared_dir="calm", num_epochs=3)
    federate(steps, num_epochs=1)
    for name in ("model_combined_0.safetensors", "model_final.safetensors"):
        os.remove(f"output/{name}")
    configure(4)
    take_part(3, steps[3], worker_timeout=0.2)  # It closes the round, alone.
    assert federate(steps, num_epochs=3) == calm == pytest.approx([2.1] * 4)
    assert recorded("incidents", 2)["1"]["set_aside"] == 3


@pytest.mark.parametrize("strategy", ["scaffold", "fednova"])
def test_a_strategy_that_counts_steps_loses_all_of_a_wild_update(strategy: str) -> None:
    configure(3, strategy=strategy, num_epochs=2)

    def site(own: int) -> float:
        model = torch.nn.ParameterList([torch.ones(1)])
        optimizer = torch.optim.SGD(model.parameters(), 1)
        with fedavg.Worker(model, id=own, optimizer=optimizer) as worker:
            for epoch in worker.epochs(samples=1):
                for _ in worker.batches(range(1)):
                    model[0].grad = torch.tensor([-WILD if (own, epoch) == (2, 0) else -0.75])
                    optimizer.step()
        return model[0].item()

    # SCAFFOLD's c stays the mean of the c_i, so its corrections cancel.
    assert side_by_side(site, range(3)) == [2.5] * 3
    run("fedavg_inspect", "audit", "output")


def test_two_sites_stop_and_go_on_once_the_wild_one_is_mended() -> None:
    for said in federate([0.5, WILD]):
        assert "worker 1 changed a value by 1e+04" in said
        assert "remove output/model_1_0.safetensors" in said.replace(f"{Path.cwd()}/", "")
    assert not list(Path("output").glob("model_combined_*"))
    os.remove("output/model_1_0.safetensors")
    assert federate([0.5, 1.5]) == [2, 2]


def test_a_change_that_is_meant_can_be_allowed() -> None:
    assert federate([0, WILD], outlier_factor="none") == [5001, 5001]


def test_a_masked_round_stops() -> None:
    keys = [f"{own} {run('fedavg_privacy', 'keygen', f'site{own}')}" for own in range(3)]
    Path("roster").write_text("".join(keys))
    configure(3, roster="roster", secure_aggregation=True)
    steps = [0, 0, WILD]
    for said in side_by_side(lambda i: take_part(i, steps[i], private_dir=f"site{i}"), range(3)):
        assert "changed a value by 3.33e+03" in said
    assert not list(Path("output").glob("model_combined_*"))


def test_a_wild_gradient_stops_the_round() -> None:
    configure(3, exchange="gradients")

    def site(own: int) -> None:
        model = torch.nn.ParameterList([torch.ones(1)])
        optimizer = torch.optim.SGD(model.parameters(), 1)
        with (
            pytest.raises(fedavg.Error, match=r"changed a value by 3\.33e\+03"),
            fedavg.Worker(model, id=own, optimizer=optimizer) as worker,
        ):
            for _ in worker.epochs(samples=1):
                for _ in worker.batches(range(1)):
                    model[0].grad = torch.tensor([WILD if own == 2 else 0.0])
                    optimizer.step()

    side_by_side(site, range(3))


def test_a_wild_term_of_a_partial_sum_stops_the_round(start: Any) -> None:
    run("fedavg_data", "generate", "data.tar", "--pictures", 80, "--classes", 2, "--size", 4)
    keys = {"model_name": "custom", "layers": ["linear"], "image_size": 4, "partial_sums": True}
    configure(4, data_path="data.tar", worker_timeout=0.2, **keys)
    first = start("fedavg_worker", "--id", "0-1")
    path = "output/model_0_0.safetensors"
    wait_for(path)
    first.terminate()
    first.wait()
    facts = safe_open(path, "np").metadata()
    summands = json.loads(facts["summands"])
    summands[1]["largest_change"] = WILD
    fedavg.save(fedavg.load(path), path, facts | {"summands": json.dumps(summands)})
    said = run("fedavg_worker", "--id", "2-3", status=1)
    assert "worker 1 changed a value by 1e+04" in said and "part of a sum" in said


@pytest.mark.parametrize(
    ("name", "steps", "samples"),
    [
        ("weight", [0.01, 0.01, 20], [10, 10, 9000]),  # Many more steps.
        ("weight", [0.004, -4], [10000, 10]),  # A small site, far from the large one's best.
        ("weight", [1e-6, 1e-6, 0.5], [10, 10, 10]),  # The others have nothing left to learn.
        ("weight", [3000, 5000], [10, 10]),  # A first round, far from the solution.
        ("running_var", [0.1, 0.1, 400], [10, 10, 10]),  # Twenty times the contrast.
    ],
)
def test_unlike_honest_sites_all_count(name: str, steps: list[float], samples: list[int]) -> None:
    configure(len(steps))
    found = side_by_side(lambda i: take_part(i, steps[i], samples[i], name), range(len(steps)))
    assert found == pytest.approx([1 + np.average(steps, weights=samples)] * len(steps))
    assert recorded("incidents") is None


@pytest.mark.parametrize("steps", [[1, 2, 9], [1, 1.5, 2.5, 9]])
def test_the_trimmed_mean_of_few_sites_trims_one_at_each_end(steps: list[float]) -> None:
    assert federate(steps, strategy="trimmed_mean") == [3] * len(steps)
    assert "agrees" in run("fedavg_inspect", "audit", "output")
    updates = [f"output/model_{own}_0.safetensors" for own in range(len(steps))]
    run("fedavg_average", "--method=trimmed_mean", "-o", "offline.safetensors", *updates)
    assert load_file("offline.safetensors")["weight"] == 3


def test_a_stored_round_that_trimmed_none_is_audited_by_its_own_rule() -> None:
    federate([1, 2, 9], strategy="trimmed_mean")
    for name in ("model_combined_0", "model_final"):
        path = f"output/{name}.safetensors"
        facts = safe_open(path, "np").metadata()
        facts.pop("trimmed", None)
        fedavg.save(fedavg.load(path) | {"weight": torch.tensor([5.0])}, path, facts)
    assert federate([1, 2, 9], strategy="trimmed_mean", num_epochs=2) == [7] * 3
    assert run("fedavg_inspect", "audit", "output").count("agrees") == 2


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"strategy": "median", "sites": 2}, "at least 3"),
        ({"strategy": "median", "sites": 5, "min_workers": 2}, "at least 3"),
        ({"strategy": "trimmed_mean", "sites": 10, "client_fraction": 0.2}, "at least 3"),
        ({"strategy": "trimmed_mean", "sites": 5, "trim_fraction": 0}, "outvotes nobody"),
    ],
)
def test_a_run_that_cannot_outvote_anyone_is_refused(keys: Any, words: str) -> None:
    configure(**keys, give_up_after=1, worker_timeout=1)
    assert words in take_part(0, 1)
    assert not Path("output/run.json").exists()


def test_an_average_that_cannot_outvote_anyone_is_refused() -> None:
    for name, tensors in [("a", "xy"), ("b", "xy"), ("c", "x")]:
        save_file({tensor: np.ones(1) for tensor in tensors}, name)
    average = ["fedavg_average", "-o", "out.safetensors"]
    assert "at least 3" in run(*average, "--method=median", "a", "b", status=2)
    assert "tensor y" in run(*average, "--method=median", "--partial", "a", "b", "c", status=2)
    assert "nobody" in run(*average, "--method=trimmed_mean", "--trim=0", *"aba", status=2)
    assert not Path("out.safetensors").exists()
