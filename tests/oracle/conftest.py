import ctypes
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("hospitals")
ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FEDAVG_BUILD", ROOT / "build")).resolve()
os.environ["PATH"] = f"{BUILD}:{BUILD / 'tests'}:{os.environ['PATH']}"
os.environ["PYTHONPATH"] = f"{ROOT}/python:{ROOT}/examples"
os.environ["FEDAVG_LIBRARY"] = str(BUILD / "src/library/libfedavg.so")
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["OMP_NUM_THREADS"] = "1"
FIXED_ENTROPY = BUILD / "tests/libfixed_entropy.so"
ctypes.CDLL(str(FIXED_ENTROPY), ctypes.RTLD_GLOBAL)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))


@pytest.fixture
def same_secrets(monkeypatch):
    """Noise and masks then follow from the key alone, here and in child processes."""
    monkeypatch.setenv("FIXED_ENTROPY", "1")
    monkeypatch.setenv("LD_PRELOAD", str(FIXED_ENTROPY))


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
