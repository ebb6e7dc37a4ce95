"""What the benchmarks share. They use the tests' PyTorch models as their peer."""

import os
import socket
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("FEDAVG_BUILD", ROOT / "build"))
sys.path[:0] = [str(ROOT / "tests" / "oracle"), str(ROOT / "python")]

# With glibc's defaults PyTorch spends a third of a step taking its memory back from the kernel.
TUNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
QUIET_FLOWER = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return f"127.0.0.1:{spare.getsockname()[1]}"


def peak_megabytes() -> float:
    """Of this process alone: getrusage() would count what its parent held when it forked."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    return "{} (family {}, model {})".format(
        *(facts.get(key, "?") for key in ("model name", "cpu family", "model"))
    )
