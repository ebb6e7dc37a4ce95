import os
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
