"""Checkpoints against the libraries that define them."""

import collections
import io
import json
import os
import re
import shutil
import zipfile
import zlib
from pathlib import Path

import fedavg
import pytest
import torch
import torch.utils.serialization
from helpers import error, run, run_json, write_config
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


def converted(path):
    run("fedavg_convert", path, "converted.safetensors")
    return load_file("converted.safetensors")


def refusal(path):
    return run("fedavg_convert", path, "converted.safetensors", status=1)


def write_pickle(path, pickle, storages=()):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle)
        archive.writestr("archive/version", "3")
        for key, data in enumerate(storages):
            archive.writestr(f"archive/data/{key}", data)


UNREPRESENTABLE = {
    "is sparse": lambda: torch.eye(3).to_sparse(),
    "is sparse;": lambda: torch.eye(3).to_sparse_csr(),
    "is quantised": lambda: torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint32),
    "is quantised;": lambda: torch.quantize_per_channel(
        torch.eye(2), torch.ones(2), torch.zeros(2).long(), 0, torch.quint8
    ),
    "is nested": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
    "is nested;": lambda: torch.nested.nested_tensor([torch.ones(2)], layout=torch.jagged),
    "is on the meta device": lambda: torch.ones(3, device="meta"),
    "has the type torch.ComplexDouble": lambda: torch.ones(3, dtype=torch.complex128),
    "has the type torch.bits16": lambda: torch.zeros(3).view(torch.bits16),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}]
)
def test_a_state_dict_loads_whatever_plain_data_is_beside_it(options):
    model = torch.nn.Linear(2, 3)
    optimizer = torch.optim.Adam(model.parameters())
    saved = {
        "odd tensors": [make() for make in UNREPRESENTABLE.values()],
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5]).state_dict(),
        "values": [{1, 2}, set(), frozenset([1]), b"\xff", b"", bytearray(b"a"), 1j, 2**4000],
        "torch's": [torch.Size([2]), torch.device("cpu"), torch.bfloat16, torch.sparse_coo],
        "optimizer": optimizer.state_dict(),
        "model": model.state_dict(),
    }
    torch.save(saved, "training.pth", **options)
    assert_same(converted("training.pth"), model.state_dict())


def test_every_name_that_torch_allows_is_allowed():
    import torch._dynamo
    import torch.distributed.tensor

    unpickler = torch._weights_only_unpickler
    names = unpickler._get_allowed_globals() | unpickler._get_user_allowed_globals()
    names = [name for name in names if not name.startswith("monai.")]  # Other tests import it.
    listed = "".join("c{}\n{}\n".format(*name.rsplit(".", 1)) for name in names).encode()
    new_object = b"ctorch\nSize\n)\x81"
    write_pickle("all.pth", b"\x80\x02}(U\x01a(" + listed + new_object + b"\x8ftU\x05model}u.")
    assert torch.load("all.pth", weights_only=True)["model"] == {}
    assert converted("all.pth") == {}


@pytest.mark.parametrize("name", ["torch.load", "torch.storage._load_from_bytes", "builtins.eval"])
def test_other_names_are_refused(name):
    write_pickle("code.pth", "\x80\x02c{}\n{}\n.".format(*name.rsplit(".", 1)).encode("latin1"))
    assert f"refers to {name}" in refusal("code.pth")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("words", UNREPRESENTABLE)
def test_a_tensor_that_we_cannot_hold_is_named(words):
    torch.save({"a": torch.ones(1), "odd.weight": UNREPRESENTABLE[words]()}, "odd.pth")
    assert f"tensor odd.weight {words}" in refusal("odd.pth")


def test_newer_types_go_both_ways_in_pth_files():
    tensors = assorted([*RARE, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz])
    tensors["view"] = torch.arange(24).to(torch.uint32).view(4, 6)[1:, ::2].T
    torch.save(tensors, "theirs.pth")
    assert_same(converted("theirs.pth"), tensors)
    run("fedavg_convert", "converted.safetensors", "ours.pth")
    assert_same(torch.load("ours.pth", weights_only=True), tensors)


class Call:
    """Pickles as a call, as other versions of PyTorch and other devices write them."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.filterwarnings("ignore")
def test_tensors_are_found_inside_every_wrapper():
    base = torch.randn(2, 3)
    noted, parameter = base.clone(), torch.nn.Parameter(base)
    noted.note = parameter.note = "an attribute"
    from_device = torch._utils._rebuild_device_tensor_from_cpu_tensor
    pairs = [
        ["noted", noted],
        ["parameter", parameter],
        ["old parameter", Call(torch.nn.Parameter, base)],
        ["old tensor", Call(torch._utils._rebuild_tensor, base.storage(), 1, (2,), (3,))],
        ["from a device", Call(from_device, base, base.dtype, "cpu", False)],
    ]
    torch.save(Call(collections.OrderedDict, pairs), "wrapped.pth")
    assert_same(converted("wrapped.pth"), torch.load("wrapped.pth", weights_only=True))


def test_shared_pairs_count_against_the_limit():
    pairs = b"](" + b"NN\x86" * 100_000 + b"e\x85q\x01"
    calls = b"h\x00h\x01R" * 100_000
    write_pickle("x.pth", b"\x80\x02(ccollections\nOrderedDict\nq\x00" + pairs + calls + b"t.")
    assert "operations" in refusal("x.pth")


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}])
def test_negative_and_conjugate_bits_are_applied(options):
    numbers = torch.randn(3, 4, dtype=torch.complex64)
    tensors = {name: value._neg_view() for name, value in assorted(FLOATS + INTEGERS[:-1]).items()}
    tensors |= {
        "plain": numbers,
        "conjugate": numbers.conj().T,
        "imaginary": numbers.clone().conj().imag,
    }
    tensors |= {"negative": numbers._neg_view(), "both": numbers.conj()._neg_view()}
    torch.save(tensors, "lazy.pth", **options)
    assert_same(converted("lazy.pth"), torch.load("lazy.pth", weights_only=True))


def test_crcs_are_checked_unless_torch_left_them_out():
    tensors = {"a": torch.tensor(list(b"AAAAAAAA"), dtype=torch.uint8)}
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save(tensors, "quick.pth")
    assert_same(converted("quick.pth"), tensors)
    torch.save(tensors, "usual.pth")
    Path("bad.pth").write_bytes(Path("usual.pth").read_bytes().replace(b"AAAAAAAA", b"AAAABAAA"))
    assert "bad CRC" in refusal("bad.pth")


class SparseFile(io.FileIO):
    ZEROS = bytes(1 << 22)

    def write(self, data):
        if data is not self.ZEROS:
            return super().write(data)
        self.seek(len(data), os.SEEK_CUR)
        return len(data)


def test_a_storage_of_over_4_gib_is_read():
    size, tail = 1 << 32, bytes(range(1, 9))
    available = int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) << 10
    if min(available, shutil.disk_usage(".").free) < 1.5 * size:
        pytest.skip("needs 6 GiB of free memory and disk")
    view = torch.empty(size + len(tail), dtype=torch.uint8)[size:]
    try:
        with torch.serialization.skip_data():
            torch.save({"end": view, "next": torch.empty(8, dtype=torch.uint8)}, "big.pth")
        pickle = zipfile.ZipFile("big.pth").read("big/data.pkl")
        with SparseFile("big.pth", "w") as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("big/data.pkl", pickle)
            with archive.open("big/data/0", "w", force_zip64=True) as storage:
                for _ in range(size // len(file.ZEROS)):
                    storage.write(file.ZEROS)
                storage.write(tail)
            archive.writestr("big/data/1", tail[::-1])
        found = converted("big.pth")
    finally:
        Path("big.pth").unlink(missing_ok=True)
    assert (bytes(found["end"].tolist()), bytes(found["next"].tolist())) == (tail, tail[::-1])


INDEX = "hub/model.safetensors.index.json"


def write_shards(**changes):
    tensors = assorted(FLOATS) | {"extra": torch.ones(2)}
    files = {name: f"model-{place % 3}.safetensors" for place, name in enumerate(tensors)}
    os.mkdir("hub")
    for file in set(files.values()):
        shard = {name: tensors[name] for name in tensors if files[name] == file}
        save_file(shard, f"hub/{file}", {"note": "kept"})
    Path(INDEX).write_text(json.dumps({"metadata": {}, "weight_map": changes | files | changes}))
    return tensors


def test_an_index_stands_for_its_shards():
    tensors = write_shards()
    os.rename("hub/model-0.safetensors", "blob")
    os.symlink("../blob", "hub/model-0.safetensors")
    assert_same(converted(INDEX), tensors)
    assert_same(fedavg.load(INDEX), tensors)
    assert run_json("fedavg_inspect", "show", INDEX)[0]["metadata"] == {"note": "kept"}
    run("fedavg_inspect", "diff", INDEX, "converted.safetensors")
    run("fedavg_average", "-o", "mean.safetensors", INDEX, INDEX)
    assert_same(load_file("mean.safetensors"), tensors)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": "gone.safetensors"}, "the shard hub/gone.safetensors is missing"),
        ({"x": "../outside"}, "'../outside' is not a file in the index's folder"),
        ({"x": "../hub/../outside"}, "is not a file in the index's folder"),
        ({"x": "./../outside"}, "is not a file in the index's folder"),
        ({"x": "/outside"}, "is not a file in the index's folder"),
        ({"x": 3}, "is not a file in the index's folder"),
        ({"x": "model.safetensors.index.json"}, "not a safetensors file"),
        ({"x": "model-0.safetensors"}, "model-0.safetensors lacks the tensor x"),
        ({"extra": "./model-1.safetensors"}, "which is not listed there"),
    ],
)
def test_a_faulty_index_is_refused(changes, words):
    write_shards(**changes)
    save_file({"x": torch.ones(1)}, "outside")
    said = refusal(INDEX)
    assert f"{INDEX}: " in said and words in said


def test_an_oversized_index_is_refused():
    Path("index.json").write_text('{"weight_map": {}}' + " " * (32 << 20))
    assert "limit of 32 MiB" in refusal("index.json")


def test_an_edited_checkpoint_is_told_how_to_go_on():
    fedavg.save({"a": torch.ones(2)}, "ours.safetensors", {"classes": '["x"]'})
    metadata, edited = safe_open("ours.safetensors", "pt").metadata(), {"a": torch.zeros(2)}
    save_file(edited, "edited.safetensors", metadata)
    for said in (
        refusal("edited.safetensors"),
        run("fedavg_inspect", "show", "edited.safetensors", status=1),
    ):
        assert "edited.safetensors: damaged (its checksum" in said and "edited on purpose" in said
    del metadata[re.search(r"without the metadata key '(\w+)'", said)[1]]
    save_file(edited, "copy.safetensors", metadata)
    assert_same(converted("copy.safetensors"), edited)
    [facts] = run_json("fedavg_inspect", "show", "converted.safetensors")
    assert facts["checksum"] and facts["metadata"]["classes"] == '["x"]'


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
        ("SimpleCNN", "model._orig_mod.{}".format),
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
        assert key.startswith(("fc.", "fc2.", "classifier.")) or torch.equal(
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
