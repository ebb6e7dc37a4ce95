"""Pictures of every format, against Pillow."""

import itertools
import struct
from pathlib import Path

import fedavg
import numpy as np
import pytest
from helpers import read_pack, run, run_json, write_config
from PIL import Image, ImageOps
from torchvision.transforms import functional

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.integers(0, 256, (9, 12, 3), dtype=np.uint8)
COLOUR = Image.fromarray(NOISE).resize((32, 32), Image.Resampling.BICUBIC)
MODES = {
    "JPEG": "RGB L CMYK",
    "PNG": "RGB L 1 P RGBA LA",
    "TIFF": "RGB L 1 P RGBA LA CMYK",
    "WEBP": "RGB RGBA",
    "BMP": "RGB L 1 P RGBA",
    "GIF": "L P",
}
OPTIONS = {
    "JPEG": [{"progressive": True}],
    "TIFF": [
        {"compression": name} for name in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")
    ]
    + [{"compression": "tiff_lzw", "strip_size": 500}, {"big_tiff": True}],
    "WEBP": [{"lossless": True}],
    "GIF": [{"interlace": False}, {"transparency": 3}],
}


def path_for(name):
    Path("set/train/a").mkdir(parents=True, exist_ok=True)
    return Path("set/train/a", name)


def in_mode(mode):
    picture = COLOUR.convert("RGBA")
    picture.putalpha(COLOUR.getchannel(0))
    return picture.convert(mode) if "A" in mode else COLOUR.convert(mode)


def decoded(*options, side=32):
    """Pairs of a path and its pixels as [row][column][channel]."""
    Path("set.tar").unlink(missing_ok=True)
    run("fedavg_data", "pack", "set", "set.tar", "--size", side, *options)
    pixels = read_pack("set.tar")[0].permute(0, 2, 3, 1).numpy().astype(int)
    return list(zip(sorted(Path("set/train/a").iterdir()), pixels, strict=True))


def upright(path):
    with Image.open(path) as picture:
        return ImageOps.exif_transpose(picture).convert("RGB")


@pytest.mark.parametrize("kind", MODES)
def test_pictures_decode_as_in_pillow(kind):
    for mode in MODES[kind].split():
        in_mode(mode).save(path_for(f"{mode}.{kind}"))
    for number, options in enumerate(OPTIONS.get(kind, [])):
        COLOUR.save(path_for(f"option{number}.{kind}"), **options)
    COLOUR.resize((301, 97)).save(path_for("misnamed.jpg"), kind)
    COLOUR.resize((5, 21)).save(path_for("nameless"), kind)
    for orientation, mode in itertools.product(range(2, 9), MODES[kind].split()[:4]):
        exif = Image.Exif()
        exif[0x0112] = orientation
        in_mode(mode).save(path_for(f"turned{orientation}{mode}.{kind}"), exif=exif)
    for path, found in decoded():
        picture = upright(path)
        wanted = np.asarray(picture.resize((32, 32), Image.Resampling.BILINEAR))
        is_exact = not path.name.startswith("CMYK.TIFF")
        assert np.abs(found - wanted).max() <= (0 if is_exact else 1), path


def write_tiff(path, values, *, order="<", planar=False, tile=None, photometric=None, extra=None):
    """Of kinds that Pillow cannot write. The values are [row][column][channel]."""
    height, width, channels = values.shape
    values = values.astype(values.dtype.newbyteorder(order))
    planes = np.split(values, channels, axis=2) if planar else [values]
    if tile:
        padded = [np.pad(p, ((0, -height % tile), (0, -width % tile), (0, 0))) for p in planes]
        corners = list(itertools.product(range(0, height, tile), range(0, width, tile)))
        planes = [p[y : y + tile, x : x + tile] for p in padded for y, x in corners]
    blocks = [plane.tobytes() for plane in planes]
    starts = [8 + i * len(blocks[0]) for i in range(len(blocks))]
    fields = {
        256: [width],
        257: [height],
        258: [8 * values.itemsize] * channels,
        262: [1 + (channels > 2) if photometric is None else photometric],
        277: [channels],
        284: [1 + planar],
        339: [" uif".index(values.dtype.kind)] * channels,
        324 if tile else 273: starts,
        325 if tile else 279: [len(block) for block in blocks],
    }
    fields |= ({322: [tile], 323: [tile]} if tile else {}) | ({338: [extra]} if extra else {})
    body, entries = b"".join(blocks), b""
    for tag, numbers in sorted(fields.items()):
        data = struct.pack(f"{order}{len(numbers)}H", *numbers).ljust(4, b"\0")
        if len(data) > 4:
            data, body = struct.pack(f"{order}I", 8 + len(body)), body + data
        entries += struct.pack(f"{order}HHI", tag, 3, len(numbers)) + data
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    path.write_bytes(head + body + struct.pack(f"{order}H", len(fields)) + entries + bytes(4))


def test_tiles_planes_and_inverted_grey_decode_as_in_pillow():
    values = RANDOM.integers(0, 256, (24, 24, 4), dtype=np.uint8)
    for planar, tile in itertools.product([False, True], [None, 16]):
        write_tiff(path_for(f"{planar}{tile}.tif"), values[..., :3], planar=planar, tile=tile)
    write_tiff(path_for("white.tif"), values[..., :1], photometric=0)
    write_tiff(path_for("premultiplied.tif"), values, extra=1)
    for path, found in decoded(side=24):
        assert np.array_equal(found, upright(path)), path
    write_tiff(path_for("bands.tif"), values, photometric=1)
    assert "4 channels are neither grey nor RGB" in run("fedavg_data", "describe", "set", status=1)


@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32", "float32", "float64"])
def test_pixel_range_says_what_is_black_and_white(dtype):
    values = RANDOM.integers(0, 4096, (32, 32, 3)).astype(dtype)
    write_tiff(path_for("colour.tif"), values, order=">", tile=16)
    said = run("fedavg_data", "describe", "set", status=2)
    assert f"from {values.min():g} to {values.max():g}" in said and "pixel_range" in said
    COLOUR.save(path_for("eight_bits.png"))
    (_, deep), (_, plain) = decoded("--set", "pixel_range=[100, 4000]")
    assert np.array_equal(deep, np.floor((values - 100.0) * 255 / 3900 + 0.5).clip(0, 255))
    assert np.array_equal(plain, COLOUR)


@pytest.mark.parametrize("dtype", ["uint16", "int16"])
def test_sixteen_bits_that_fill_their_range_need_no_key(dtype):
    limits = np.iinfo(dtype)
    values = RANDOM.integers(limits.min, limits.max, (32, 32, 3), dtype)
    write_tiff(path_for("colour.tif"), values)
    assert np.array_equal(decoded()[0][1], values // 256 + 128 * (dtype == "int16"))


@pytest.mark.parametrize("size", [(97, 40), (33, 70), (8, 11), (500, 3)])
def test_fit_keeps_the_aspect_ratio(size):
    picture = COLOUR.resize(size)
    picture.save(path_for("1.png"))
    cropped = functional.center_crop(functional.resize(picture, 32), 32)
    assert np.array_equal(decoded("--set", "fit=crop")[0][1], cropped)
    if min(size) > 3:  # Pillow cannot make a line of no height.
        padded = ImageOps.pad(picture, (32, 32), Image.Resampling.BILINEAR)
        assert np.array_equal(decoded("--set", "fit=pad")[0][1], padded)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "GIF"])
def test_only_the_first_frame_is_used_and_that_is_said(kind):
    COLOUR.save(path_for(f"1.{kind}"), save_all=True, append_images=[COLOUR.rotate(90)])
    ((path, found),) = decoded()
    assert np.array_equal(found, upright(path))
    assert "only the first frame" in run_json("fedavg_data", "describe", "set")["warnings"][0]


@pytest.mark.parametrize("kind", ["TIFF", "WEBP", "BMP", "GIF"])
def test_a_truncated_picture_is_named(kind):
    path = path_for(f"1.{kind}")
    COLOUR.save(path)
    whole = path.read_bytes()
    for size in [10, 20, 60, len(whole) // 2, len(whole) - 8]:
        path.write_bytes(whole[:size])
        assert "truncated" in run("fedavg_data", "describe", "set", status=1).split(path.name)[1]


@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_a_model_records_how_its_pictures_were_prepared(fit):
    for label, number in itertools.product("ab", range(6)):
        Path("set/train", label).mkdir(parents=True, exist_ok=True)
        values = RANDOM.integers(0, 4096, (20, 45), dtype=np.uint16)
        Image.fromarray(values).save(f"set/train/{label}/{number}.{['png', 'tif'][number % 2]}")
    write_config(data_path="set", num_partitions=1, num_epochs=1, fit=fit, pixel_range=[0, 4095])
    run("fedavg_launch")
    model, preprocess, classes = fedavg.load_model("set/output/model_final.safetensors")
    for path in ["set/train/a/0.png", "set/train/b/1.tif"]:
        (result,) = run_json("fedavg_eval", "set/output/model_final.safetensors", path)
        wanted = model(preprocess(path)[None]).softmax(1)[0].tolist()
        for entry in result["top"]:
            assert entry["probability"] == pytest.approx(
                wanted[classes.index(entry["class"])], abs=1e-4
            )
    run("fedavg_data", "pack", "set.tar")
    assert (
        preprocess("set/train/a/0.png") * 127.5 + 127.5 - read_pack("set.tar")[0][0]
    ).abs().max() < 1.01
