"""PyTorch workers in real runs."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fedavg
import pytest
import torch
from conftest import BUILD
from helpers import ROOT, read_pack, run, run_json, wait_for, write_config
from pictures import normalized
from reference import make_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file


def accuracy():
    return json.loads(Path("output/metrics_final.json").read_text())["accuracy"]


@pytest.mark.parametrize("own_id", [0, 2])
def test_a_pytorch_worker_trains_with_two_c_workers(own_id, start):
    run("fedavg_data", "generate", "data.tar", "--pictures", 300, "--classes", 3)
    write_config(data_path="data.tar", num_partitions=3, num_epochs=3, batch_size=16)
    others = [start("fedavg_worker", "--id", other) for other in {0, 1, 2} - {own_id}]
    pixels, labels = read_pack("data.tar")
    mine = torch.tensor(
        run_json("fedavg_data", "partitions", "--indices")["parts"][own_id]["indices"]
    )
    torch.manual_seed(0)
    model = make_model("SimpleCNN", 3).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters())
    with fedavg.Worker(model, id=own_id, optimizer=optimizer) as worker:
        for _ in worker.rounds(samples=len(mine)):
            for batch in mine.split(16):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(
                    model(normalized(pixels[batch])), labels[batch]
                ).backward()
                optimizer.step()
    assert [other.wait(120) for other in others] == [0, 0]
    assert accuracy() > 0.7
    for name, tensor in load_file("output/model_final.safetensors").items():
        assert torch.equal(tensor, model.state_dict()[name])
    assert "3 updates" in run("fedavg_inspect", "audit", "output")
    run("fedavg_eval", "output/model_final.safetensors", "data.tar")


def test_three_transformers_survive_a_kill(start):
    def start_worker(number):
        return start(sys.executable, ROOT / "examples/transformer_worker.py", number)

    for folder in ("calm", "output"):
        write_config(shared_dir=folder, num_partitions=3, num_epochs=10, keep_rounds="all")
        workers = [start_worker(number) for number in range(3)]
        if folder == "output":
            wait_for("output/model_combined_2.safetensors")
            workers[0].kill()
            assert workers[0].wait() == -signal.SIGKILL
            workers[0] = start_worker(0)
        for worker in workers:
            assert float(worker.communicate(timeout=120)[0].split()[1]) > 0.95
    run("fedavg_inspect", "diff", "calm/model_final.safetensors", "output/model_final.safetensors")
    status = run_json("fedavg_status", "output")
    assert (status["finished"], status["waiting_for"], status["model"]) == (True, [], "external")


def test_ctrl_c_ends_a_wait(start):
    write_config(shared_dir="output", num_partitions=2)
    # A shell's background job inherits SIGINT as ignored, and Python then leaves it so.
    python = ("env", "--default-signal=INT", sys.executable)
    worker = start(*python, ROOT / "examples/transformer_worker.py", 0)
    wait_for("output/model_0_0.safetensors")
    worker.send_signal(signal.SIGINT)
    assert worker.wait(60) == -signal.SIGINT
    assert run_json("fedavg_status", "output")["workers"][0]["state"] == "left"


LAYERS = [{"conv": {"channels": 8}}, "relu", "flatten", "linear"]


def small_run(layers=LAYERS, **keys):
    run("fedavg_data", "generate", "data.tar", "--pictures", 1000, "--classes", 3, "--size", 6)
    write_config(
        data_path="data.tar",
        model_name="custom",
        layers=layers,
        image_size=6,
        learning_rate=0.01,
        batch_size=16,
        **keys,
    )


@pytest.mark.parametrize("strategy", ["median", "trimmed_mean", "fedavg"])
def test_one_worker_of_five_sends_garbage(strategy, start):
    small_run(strategy=strategy)
    others = start("fedavg_worker", "--id", "0-3")
    torch.manual_seed(0)
    model = make_model("custom", 3, 6, LAYERS)
    with fedavg.Worker(model, id=4) as worker:
        for _ in worker.rounds(samples=200):
            for weight in model.parameters():
                torch.nn.init.normal_(weight, std=100)
    assert others.wait(120) == 0
    assert accuracy() > 0.7


def rewrite(path, change):
    """Alters a file, and gives it a valid checksum."""
    tensors = fedavg.load(path)
    change(tensors["3.bias"])
    fedavg.save(tensors, path, safe_open(path, "pt").metadata())


def test_audit_catches_an_altered_model_with_a_valid_checksum():
    small_run(keep_rounds="all", num_epochs=3, strategy="fedadam")
    run("fedavg_launch")
    assert run("fedavg_inspect", "audit", "output").count("agrees") == 3
    rewrite("output/model_combined_1.safetensors", lambda bias: bias.mul_(1.0001))
    run("fedavg_inspect", "verify", "output/model_combined_1.safetensors")
    assert "round 1: fault: tensor 3.bias" in run("fedavg_inspect", "audit", "output", status=1)


def test_an_update_that_is_not_finite_never_reaches_the_sum(start):
    small_run(num_partitions=3, num_epochs=1)
    workers = [start("fedavg_worker", "--id", number) for number in (0, 2)]
    wait_for("output/model_2_0.safetensors")
    rewrite("output/model_2_0.safetensors", lambda bias: bias.fill_(torch.nan))
    assert "3 NaN" in run("fedavg_inspect", "show", "output/model_2_0.safetensors")
    run("fedavg_worker", "--id", 1)
    assert [worker.wait(120) for worker in workers] == [0, 0]
    assert "3.bias holds a NaN" in Path("output/log.txt").read_text()
    assert len(os.listdir("output/rejected")) == 1
    run("fedavg_inspect", "verify", "output/model_final.safetensors")


def test_another_model_is_refused_and_harms_nothing():
    small_run(num_partitions=1, num_epochs=1)
    run("fedavg_launch")
    with pytest.raises(fedavg.Error, match="holds a different model") as raised:
        fedavg.Worker(torch.nn.Linear(2, 2), id=0)
    assert raised.value.status == 2 and not Path("output/rejected").exists()


def test_library_workers_start_from_an_init_from_that_fits():
    torch.manual_seed(0)
    wanted, model = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    save_file(wanted.state_dict(), "start.safetensors")
    write_config(
        shared_dir="output", num_partitions=2, init_from="start.safetensors", give_up_after=5
    )
    with fedavg.Worker(model, id=0):
        assert torch.equal(model.weight, wanted.weight)


def test_library_workers_do_not_wait_for_one_that_could_fit_init_from():
    save_file(torch.nn.Linear(2, 3).state_dict(), "start.safetensors")
    write_config(
        shared_dir="output", num_partitions=2, init_from="start.safetensors", give_up_after=20
    )
    with ThreadPoolExecutor(2) as threads:
        joins = [threads.submit(fedavg.Worker, torch.nn.Linear(2, 2), id=own) for own in (0, 1)]
    for join in joins:
        with pytest.raises(fedavg.Error, match=r"no worker of this run can .* bias is F32\[3\]"):
            join.result()


def send_once(value, samples=200):
    """Worker 4 hands the model back unchanged, but for its first round."""
    model = make_model("custom", 3, 6, NORMED)
    with fedavg.Worker(model, id=4) as worker:
        for tensor in model.state_dict().values():
            if value is not None and tensor.is_floating_point():
                tensor.fill_(value)
        while worker.round is not None:
            worker.exchange(samples)


NORMED = [{"conv": {"channels": 8}}, "batch_norm", "relu", "flatten", "linear"]


@pytest.mark.parametrize("strategy", ["median", "trimmed_mean"])
def test_one_wild_update_does_not_spoil_the_statistics(strategy, start):
    small_run(NORMED, strategy=strategy, keep_rounds="all")
    others = start("fedavg_worker", "--id", "0-3")
    wait_for("output/model_init.safetensors")
    send_once(1e30)
    assert others.wait(120) == 0
    assert accuracy() > 0.7
    updates = [f"output/model_{own}_0.safetensors" for own in range(5)]
    ordered = torch.stack([load_file(path)["1.running_var"] for path in updates]).sort(0).values
    wanted = ordered[2] if strategy == "median" else ordered[1:4].double().mean(0).float()
    run("fedavg_average", "--method", strategy, "-o", "offline.safetensors", *updates)
    for path in ("output/model_combined_0.safetensors", "offline.safetensors"):
        assert torch.equal(load_file(path)["1.running_var"], wanted)
    assert run("fedavg_inspect", "audit", "output").count("agrees") == 10
    assert "worker 4 was an outlier in 1 of 10 rounds" in run("fedavg_status", "output")


def test_the_honest_go_on_without_a_wild_update(start):
    small_run(NORMED)
    others = start("fedavg_worker", "--id", "0-3")
    wait_for("output/model_init.safetensors")
    send_once(1e30)
    assert others.wait(120) == 0
    assert accuracy() > 0.7
    assert (
        "worker 4 is an outlier: it changed a value by 1e+30" in Path("output/log.txt").read_text()
    )


def test_a_worker_that_claims_a_billion_samples_is_named(start):
    small_run(NORMED, num_epochs=2)
    others = start("fedavg_worker", "--id", "0-3")
    wait_for("output/model_init.safetensors")
    send_once(None, samples=10**9)
    assert others.wait(120) == 0
    assert "worker 4 is an outlier: it claimed 1000000000" in Path("output/log.txt").read_text()
    status = run_json("fedavg_status", "output")
    assert [worker["outliers"] for worker in status["workers"]] == [0, 0, 0, 0, 2]


def test_a_dropped_update_does_not_bias_scaffold(start):
    small_run(strategy="scaffold", optimizer="sgd", num_partitions=3, min_workers=2, num_epochs=1)
    late = start("fedavg_worker", "--id", 2, "--set", "worker_timeout=0.2")
    wait_for("output/model_2_0.safetensors")
    late.kill()
    late.wait()
    os.remove("output/model_2_0.safetensors")
    run("fedavg_worker", "--id", "0-1", "--set", "worker_timeout=0.2")
    run("fedavg_worker", "--id", "0-2", "--set", "num_epochs=5")
    own = [load_file(f"output/state/worker_{number}_4.safetensors") for number in range(3)]
    sidecar = int(safe_open("output/model_final.safetensors", "pt").metadata()["companion"], 16)
    for name, common in load_file(f"output/state/companion_4_{sidecar}.safetensors").items():
        assert common.abs().max() > 1e-3
        assert torch.allclose(common, sum(state[name] for state in own) / 3, rtol=0, atol=1e-5)


def fit_line(folder, after_round=lambda number: None):
    torch.manual_seed(0)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    settings = {"shared_dir": folder, "num_partitions": 1, "num_epochs": 6, "keep_rounds": 1}
    with fedavg.Worker(model, None, id=0, optimizer=optimizer, settings=settings) as worker:
        for number in worker.rounds(samples=1):
            optimizer.zero_grad()
            (model(torch.ones(1)) - 3).square().backward()
            optimizer.step()
            after_round(number)
    return model.weight.item()


def test_a_python_worker_goes_back_with_the_run():
    lost = [Path("output/model_combined_2.safetensors")]
    found = fit_line("output", lambda number: number == 3 and lost and lost.pop().unlink())
    assert not lost and found == fit_line("calm")


def test_the_library_reads_its_state_again_after_a_stale_handle():
    write_config(shared_dir="output", num_partitions=1)
    program = """if True:
        import fedavg, torch
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.Adam(model.parameters())
        with fedavg.Worker(model, id=0, optimizer=optimizer) as worker:
            model(torch.ones(1)).backward()
            optimizer.step()
            print(int(optimizer.state[model.weight]["step"]))
            worker.exchange(1)"""
    shim = str(BUILD / "tests/libmount_shim.so")
    stale = {"MOUNT": "stale_state", "LD_PRELOAD": os.environ.get("FEDAVG_SHIM", shim)}
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command) == b"1\n"
    assert subprocess.check_output(command, env=os.environ | stale) == b"2\n"
