"""PyTorch workers in real runs."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import fedavg
import pytest
import torch
from helpers import ROOT, read_pack, run, run_json, wait_for, write_config
from pictures import normalized
from reference import make_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start_process(*command):
            process = stack.enter_context(
                subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            return process

        yield start_process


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


def small_run(**keys):
    run("fedavg_data", "generate", "data.tar", "--pictures", 1000, "--classes", 3, "--size", 6)
    write_config(
        data_path="data.tar",
        model_name="custom",
        layers=LAYERS,
        image_size=6,
        learning_rate=0.01,
        batch_size=16,
        **keys,
    )


@pytest.mark.parametrize(
    ("strategy", "learns"), [("median", True), ("trimmed_mean", True), ("fedavg", False)]
)
def test_one_worker_of_five_sends_garbage(strategy, learns, start):
    small_run(strategy=strategy)
    others = start("fedavg_worker", "--id", "0-3")
    torch.manual_seed(0)
    model = make_model("custom", 3, 6, LAYERS)
    with fedavg.Worker(model, id=4) as worker:
        for _ in worker.rounds(samples=200):
            for weight in model.parameters():
                torch.nn.init.normal_(weight, std=100)
    assert others.wait(120) == 0
    assert accuracy() > 0.7 if learns else accuracy() < 0.6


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


def test_only_a_c_worker_can_start_from_init_from():
    small_run(num_partitions=2, init_from="start.safetensors", give_up_after=0.5)
    model = make_model("custom", 3, 6, LAYERS)
    save_file(model.state_dict(), "start.safetensors")
    with pytest.raises(fedavg.Error, match=r"gave up .* worker 1 to publish the initial model"):
        fedavg.Worker(model, id=0)
