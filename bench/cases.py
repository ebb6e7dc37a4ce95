"""The models, sizes and batches that are timed, for either side."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from common import BUILD
from exported_models import MODELS
from reference import make_model

BUILT_IN = ["SimpleCNN", "Resnet18", "Resnet50", "enet0"]


class Case(NamedTuple):
    model: str
    side: int
    batch: int

    def __str__(self) -> str:
        return f"{Path(self.model).stem:12} {self.side:3} px, batch {self.batch:3}"

    def module(self) -> tuple[Any, list[int]]:
        """With the shape of an example."""
        if self.model in MODELS:
            make, (channels, *axes), _ = MODELS[self.model]
            return make(), [channels, *[self.side] * len(axes)]
        name, layers = self.model, None
        if name.endswith(".yml"):
            name, layers = "custom", yaml.safe_load(Path(name).read_text())["layers"]
        return make_model(name, side=self.side, layers=layers), [3, self.side, self.side]

    def for_pytorch(self, layout: Any) -> tuple[Any, Any, Any]:
        """The model, a batch and its labels."""
        model, shape = self.module()
        inputs = torch.randn(self.batch, *shape)
        with torch.no_grad():
            _, classes, *positions = model(inputs[:2]).shape
        if inputs.dim() == 4:
            model, inputs = (x.to(memory_format=layout) for x in (model, inputs))
        return model, inputs, torch.randint(classes, (self.batch, *positions))

    @contextmanager
    def for_fedavg(self) -> Iterator[list[str]]:
        """The arguments of fedavg_bench."""
        arguments = [f"--batch-size={self.batch}", "--optimizer=adam"]
        if self.model not in MODELS:
            flag = "--config" if self.model.endswith(".yml") else "--model"
            yield [*arguments, f"{flag}={self.model}", f"--image-size={self.side}"]
            return
        os.environ["FEDAVG_LIBRARY"] = str(BUILD / "src/library/libfedavg.so")
        os.environ["PATH"] = f"{BUILD}:{os.environ['PATH']}"
        import fedavg

        model, shape = self.module()
        with tempfile.TemporaryDirectory() as folder:
            fedavg.export(model, torch.zeros(1, *shape), f"{folder}/model.safetensors")
            yield [*arguments, f"--model={folder}/model.safetensors"]


def parse(text: str) -> Case:
    name, side, batch = f"{text}::".split(":")[:3]
    _, shape, usual_batch = MODELS.get(name, (None, [32], 64))
    return Case(name, int(side or shape[-1]), int(batch or usual_batch))


SUITES = {
    "small": BUILT_IN,
    "large": ["Resnet18:160:24", "Resnet18:224:16", "Resnet50:224:8", "enet0:224:16"]
    + [f"{name}:128:8" for name in ("MobileNetV2", "DenseNet-121", "UNet", "BasicUNet")],
    "exported": list(MODELS),
    "batches": [f"{name}::{batch}" for name in [*BUILT_IN, *MODELS] for batch in (10, 128)],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "cases",
        nargs="*",
        default=["small"],
        metavar="MODEL[:SIDE[:BATCH]]",
        help=f"a .yml config, {', '.join([*BUILT_IN, *MODELS])}; or a suite: {', '.join(SUITES)}",
    )


def chosen_cases(options: argparse.Namespace) -> list[Case]:
    return [parse(text) for name in options.cases for text in SUITES.get(name, [name])]
