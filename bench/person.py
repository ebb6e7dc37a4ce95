"""A step of privacy: person over one of privacy: example, by how many examples a person has.

Both take the same batch on one core, in turns. A ratio is the median of the turns'.
"""

import json
import statistics
import subprocess
import tempfile

from common import BUILD, ROOT, processor

SIZES = [2, 5, 8, 9, 40]  # The engine pairs up to 8, and then changes its way.
TURNS = 3
MODELS = {
    "dp_sgd.yml": (ROOT / "examples" / "dp_sgd.yml").read_text(),
    "SimpleCNN": "model_name: SimpleCNN",
    "Resnet18, 32": "model_name: Resnet18\nnormalization: group",
    "Resnet18, 96": "model_name: Resnet18\nnormalization: group\nimage_size: 96",
    "enet0, 32": "model_name: enet0\nnormalization: group",
}


def milliseconds(config: str, size: int) -> float:
    options = [f"--config={config}", f"--group={size}", "--clip=1", "--batch-size=80"]
    printed = subprocess.check_output([BUILD / "fedavg_bench", *options, "--seconds=0", "--json"])
    return float(json.loads(printed)["ms_per_step"])


def main() -> None:
    print(f"{processor()}, one core\n{'':14}", *(f"{size:5}" for size in SIZES))
    for name, text in MODELS.items():
        with tempfile.NamedTemporaryFile("w", suffix=".yml") as config:
            print(text, file=config, flush=True)
            turns = [[milliseconds(config.name, n) for n in (1, *SIZES)] for _ in range(TURNS)]
        ratios = zip(*([time / turn[0] for time in turn[1:]] for turn in turns), strict=True)
        print(f"{name:14}", *(f"{statistics.median(each):5.2f}" for each in ratios), flush=True)


if __name__ == "__main__":
    main()
