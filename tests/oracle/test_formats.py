"""Checkpoints against the libraries that define them."""

import zlib

import fedavg
import pytest
import torch
from helpers import error, run, write_config
from reference import make_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
RARE = [
    torch.uint16,
    torch.uint32,
    torch.uint64,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.complex64,
]


def assorted(dtypes, seed=0):
    torch.manual_seed(seed)
    shapes = [(), (0, 3), (5, 7), (20000,)]
    return {
        f"{dtype}{shape}é": (9 * torch.randn(shape)).abs().to(dtype)
        for dtype in dtypes
        for shape in shapes
    }


def assert_same(found, wanted):
    assert found.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        assert found[name].flatten().tolist() == tensor.flatten().tolist(), name


def test_safetensors_go_both_ways():
    tensors = assorted(FLOATS + INTEGERS + RARE)
    save_file(tensors, "theirs.safetensors", {"note": "kept"})
    run("fedavg_convert", "theirs.safetensors", "ours.safetensors")
    assert_same(load_file("ours.safetensors"), tensors)
    assert safe_open("ours.safetensors", "pt").metadata()["note"] == "kept"
    run("fedavg_inspect", "diff", "theirs.safetensors", "ours.safetensors")


def test_the_checksum_is_as_the_manual_defines_it():
    tensors = {"b": torch.ones(2, 3), "a": torch.tensor(7)}
    fedavg.save(tensors, "ours.safetensors", {"z": "1"})
    metadata = safe_open("ours.safetensors", "pt").metadata()
    words = [word for pair in sorted(metadata.items()) if pair[0] != "crc32" for word in pair]
    covered = "".join(f"{word}\0" for word in [*words, "a", "I64[]", "b", "F32[2, 3]"]).encode()
    covered += tensors["a"].numpy().tobytes() + tensors["b"].numpy().tobytes()
    assert metadata["crc32"] == f"{zlib.crc32(covered):08x}"
    save_file(tensors, "rewritten.safetensors", metadata)
    assert_same(fedavg.load("rewritten.safetensors"), tensors)


@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]
)
@pytest.mark.parametrize("wrapper", [None, "state_dict", "model"])
def test_pth_files_go_both_ways(options, wrapper):
    base = torch.randn(4, 5, 6, 7)
    tensors = assorted(FLOATS + INTEGERS) | torch.nn.BatchNorm2d(3).state_dict()
    tensors["channels_last"] = base.to(memory_format=torch.channels_last)
    tensors |= {"view": base[1:, ::2].transpose(0, 3), "expanded": base[0, 0, 0].expand(3, 7)}
    tensors["parameter"] = torch.nn.Parameter(base)
    saved = {"epoch": 3, "loss": 0.5, wrapper: tensors, "names": ["a"]} if wrapper else tensors
    torch.save(saved, "theirs.pth", **options)
    run("fedavg_convert", "theirs.pth", "ours.safetensors")
    assert_same(load_file("ours.safetensors"), tensors)
    run("fedavg_convert", "ours.safetensors", "ours.pth")
    assert_same(torch.load("ours.pth", weights_only=True), tensors)


def test_a_whole_pickled_model_is_refused_by_name():
    torch.save(torch.nn.Linear(2, 2), "model.pth")
    assert "torch.nn.modules.linear.Linear" in run("fedavg_inspect", "show", "model.pth", status=1)


def timm_style(name):
    outer = {"features.0.0": "conv_stem", "features.0.1": "bn1", "features.8.0": "conv_head"}
    outer |= {"features.8.1": "bn2", "classifier.1": "classifier"}
    module, leaf = name.rsplit(".", 1)
    if module in outer:
        return f"{outer[module]}.{leaf}"
    _, stage, unit, _, part, piece = module.split(".")
    convolutions = (
        ["conv_dw", None, "conv_pw"] if stage == "1" else ["conv_pw", "conv_dw", None, "conv_pwl"]
    )
    number = sum(1 for convolution in convolutions[: int(part) + 1] if convolution)
    pieces = {
        "0": convolutions[int(part)],
        "1": f"bn{number}",
        "fc1": "se.conv_reduce",
        "fc2": "se.conv_expand",
    }
    return f"blocks.{int(stage) - 1}.{unit}.{pieces[piece]}.{leaf}"


@pytest.mark.parametrize(
    ("name", "rename"),
    [
        ("Resnet18", "module.resnet18.{}".format),
        ("enet0", "efficientnet_b0.{}".format),
        ("enet0", timm_style),
    ],
)
def test_init_from_takes_other_programs_names(name, rename):
    state = make_model(name, classes=1000).half().to(memory_format=torch.channels_last).state_dict()
    torch.save({rename(key): value for key, value in state.items()}, "weights.pth")
    run("fedavg_data", "generate", "data.tar", "--pictures", 10)
    write_config(
        data_path="data.tar",
        model_name=name,
        num_partitions=1,
        num_epochs=1,
        init_from="weights.pth",
    )
    run("fedavg_launch")
    make_model(name).load_state_dict(load_file("output/model_final.safetensors"), strict=True)
    for key, value in load_file("output/model_init.safetensors").items():
        assert key.startswith(("fc.", "classifier.")) or torch.equal(
            value, state[key].to(value.dtype)
        )


def test_average_handles_every_type():
    files = [assorted(FLOATS + INTEGERS, seed) for seed in range(5)]
    names = [f"{index}.pth" if index == 0 else f"{index}.safetensors" for index in range(5)]
    for name, tensors in zip(names, files, strict=True):
        (torch.save if name.endswith("pth") else save_file)(tensors, name)
    weights = torch.tensor([1, 2, 3, 4, 6]).double()
    rules = {
        "--weights=1,2,3,4,6": lambda stack: torch.tensordot(weights, stack, 1) / 16,
        "--method=median": lambda stack: stack.sort(0).values[2],
        "--method=trimmed_mean": lambda stack: stack.sort(0).values[1:4].mean(0),
    }
    for option, rule in rules.items():
        run("fedavg_average", option, "-o", "out.safetensors", *names)
        for key, found in load_file("out.safetensors").items():
            stack = torch.stack([tensors[key] for tensors in files])
            if found.is_floating_point():
                assert error(found, rule(stack.double())) <= torch.finfo(found.dtype).eps, key
            else:
                assert torch.equal(found, stack.amax(0)), key
