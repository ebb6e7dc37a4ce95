"""Data sets, against Pillow and the files that torchvision downloads."""

import pickle
from pathlib import Path

import numpy as np
from helpers import read_pack, run, run_json
from PIL import Image, ImageOps


def write_pictures(folder):
    random = np.random.default_rng(0)
    noise = random.integers(0, 256, (9, 12, 3), dtype=np.uint8)
    colour = Image.fromarray(noise).resize((32, 32), Image.Resampling.BICUBIC)
    translucent = colour.convert("RGBA")
    translucent.putalpha(colour.getchannel(0))
    kinds = {
        "plain.jpg": colour,
        "grey.JPEG": colour.convert("L"),
        "cmyk.jpg": colour.convert("CMYK"),
        "grey.png": colour.convert("L"),
        "bilevel.png": colour.convert("1"),
        "palette.png": colour.convert("P"),
        "alpha.png": translucent,
        "greyalpha.png": translucent.convert("LA"),
        "deep.png": Image.fromarray(np.asarray(colour.convert("L")).astype(np.uint16) * 257),
        "large.jpg": colour.resize((301, 97)),
        "small.png": colour.resize((5, 20)),
    }
    for name, picture in kinds.items():
        picture.save(folder / f"café_{name}")
    colour.save(folder / "café_progressive.jpg", progressive=True)
    colour.save(folder / "café_misnamed.jpg", "PNG")
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        colour.resize((40, 32)).save(folder / f"café_turned{orientation}.jpg", exif=exif)


def test_pictures_decode_as_in_pillow():
    folder = Path("set/train")
    folder.mkdir(parents=True)
    write_pictures(folder)
    run("fedavg_data", "pack", "set", "set.tar")
    assert run_json("fedavg_data", "describe", "set")["classes"] == ["café"]
    for path, found in zip(sorted(folder.iterdir()), read_pack("set.tar")[0], strict=True):
        picture = ImageOps.exif_transpose(Image.open(path))
        if picture.mode.startswith("I"):  # Pillow's own conversion would clip to white.
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        wanted = np.asarray(picture.convert("RGB").resize((32, 32), Image.Resampling.BILINEAR))
        difference = np.abs(found.permute(1, 2, 0).numpy().astype(int) - wanted).max()
        assert difference <= (0 if picture.size == (32, 32) else 1), path


def test_torchvisions_python_batches_are_read():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 3072), dtype=np.uint8)
    Path("cifar-10-batches-py").mkdir()
    batch = {b"batch_label": b"x", b"labels": [1, 0, 1, 1], b"data": pixels}
    for name, content in [
        ("data_batch_1", batch),
        ("batches.meta", {b"label_names": [b"a", b"b"]}),
    ]:
        Path("cifar-10-batches-py", name).write_bytes(pickle.dumps(content, protocol=4))
    run("fedavg_data", "pack", "cifar-10-batches-py", "set.tar")
    found, labels = read_pack("set.tar")
    assert np.array_equal(found.flatten(1), pixels) and labels.tolist() == [1, 0, 1, 1]
