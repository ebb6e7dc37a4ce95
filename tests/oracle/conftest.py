import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FEDAVG_BUILD", ROOT / "build")).resolve()
os.environ["PATH"] = f"{BUILD}:{BUILD / 'tests'}:{os.environ['PATH']}"
os.environ["PYTHONPATH"] = str(ROOT / "python")
os.environ["FEDAVG_LIBRARY"] = str(BUILD / "src/library/libfedavg.so")
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start_process(*command, **options):
            command = list(map(str, command))
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_process
