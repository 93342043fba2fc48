import struct

import numpy as np
import pytest
from PIL import Image

from mpc_runtime.data import images
from mpc_runtime.data.description import IMAGE_PRESETS, Description, ImageFormat
from mpc_runtime.data.readers import InputFiles
from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Port

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]


def read(path, shape=("batch", 6, 8, 3), format=IMAGE_PRESETS["bytes"], dtype="uint8"):
    return InputFiles([str(path)], Description(image=format)).read([Port(name="x", value=0, dtype=dtype, shape=shape)])


def pixels(tmp_path, image, name="a.png", **settings):
    image.save(tmp_path / name, **settings)
    return read(tmp_path / name).whole()["x"][0]


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGBA"), ("a.BMP", "RGB"), ("a.tiff", "CMYK"), ("a.webp", "RGB")])
def test_colour_in_any_container(tmp_path, name, mode):
    np.testing.assert_array_equal(pixels(tmp_path, Image.fromarray(COLOUR).convert(mode), name, lossless=True), COLOUR)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("a.png", Image.fromarray(GREY)),
        ("a.png", Image.fromarray(GREY).convert("LA")),
        ("a.gif", Image.fromarray(GREY).convert("P")),
        ("a.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("a.tif", Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2"))),
    ],
)
def test_grey_at_any_depth(tmp_path, name, image):
    np.testing.assert_array_equal(pixels(tmp_path, image, name), np.stack([GREY] * 3, -1))


def tiff(bits, photometric, data):
    """Pillow does not write these kinds."""
    tags = {256: 8, 257: 6, 258: bits, 259: 1, 262: photometric, 273: 8, 278: 6, 279: len(data)}
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    return struct.pack("<2sHI", b"II", 42, 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)


def test_a_scan_with_twelve_bits_or_that_counts_from_white(tmp_path):
    levels = GREY.ravel().astype(int)
    (tmp_path / "a.tif").write_bytes(tiff(12, 1, bytes.fromhex("".join(f"{x * 4095 // 255:03x}" for x in levels))))
    (tmp_path / "b.tif").write_bytes(tiff(16, 0, (65535 - levels * 257).astype("<u2").tobytes()))
    np.testing.assert_array_equal(read(tmp_path).whole()["x"][..., 0], [GREY, GREY])


def test_what_is_transparent_is_white(tmp_path):
    alpha = np.where(GREY > 127, 255, 0).astype(np.uint8)[..., None]
    got = pixels(tmp_path, Image.fromarray(np.concatenate([COLOUR, alpha], -1)))
    np.testing.assert_array_equal(got, np.where(alpha, COLOUR, 255))


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_exif_rotation(tmp_path, name, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    np.testing.assert_array_equal(pixels(tmp_path, Image.fromarray(np.rot90(COLOUR, turns)), name, exif=exif), COLOUR)


def test_imagenet_preparation_is_resize_then_crop_then_normalise(tmp_path):
    photo = Image.fromarray(np.random.default_rng(1).integers(0, 256, (375, 500, 3), dtype=np.uint8))
    photo.save(tmp_path / "a.png")
    cropped = np.asarray(photo.resize((341, 256), Image.Resampling.BILINEAR))[16:240, 58:282]
    got = read(tmp_path / "a.png", (1, 3, 224, 224), IMAGE_PRESETS["imagenet"], "float32").whole()["x"][0]
    restored = (got.transpose(1, 2, 0) * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406]) * 255
    assert np.abs(restored - cropped).max() < 1.01  # one grey level, from rounding in the filter
    assert np.abs(restored - cropped).mean() < 0.01


def test_blue_first_and_an_open_size(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    got = read(tmp_path / "a.png", ("batch", 3, "h", "w"), ImageFormat(size=(8, 6), bgr=True), "float32").whole()["x"]
    np.testing.assert_allclose(got[0], COLOUR[..., ::-1].transpose(2, 0, 1) / 255, rtol=1e-6)


def test_a_folder_lists_each_file_that_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    (tmp_path / "sub").mkdir()
    picture = Image.fromarray(COLOUR)
    picture.save(tmp_path / "sub" / "good.png")
    picture.save(tmp_path / "frames.gif", save_all=True, append_images=[picture.rotate(180)])
    picture.resize((20, 20)).save(tmp_path / "large.png")
    picture.convert("F").save(tmp_path / "float.tif")
    (tmp_path / "link").symlink_to("sub")
    (tmp_path / "cut.png").write_bytes((tmp_path / "sub" / "good.png").read_bytes()[:90])
    for name in ("photo.heic", ".DS_Store", "Thumbs.db"):
        (tmp_path / name).write_text("no picture")
    dataset = read(tmp_path)
    rows, tensors, failures = dataset.take(range(len(dataset)))
    assert [dataset.ids[row] for row in rows] == ["sub/good.png"]
    np.testing.assert_array_equal(tensors["x"], [COLOUR])
    causes = {
        "cut.png": "damaged",
        "float.tif": "32-bit",
        "frames.gif": "frames",
        "large.png": "pixels",
        "link": "not a plain file",
        "photo.heic": "not one of",
    }
    assert [dataset.ids[row] for row in failures] == list(causes)
    assert all(causes[dataset.ids[row]] in reason for row, reason in failures.items())


@pytest.mark.parametrize(
    ("shape", "format", "message"),
    [
        (("batch", 3, 6, 8), None, "--image imagenet"),
        (("batch", 48), ImageFormat(), "no batch of images"),
        (("batch", 3, "h", "w"), ImageFormat(), "--image-size"),
        (("batch", 1, 6, 8), IMAGE_PRESETS["imagenet"], "1 channel"),
        (("batch", 3, 299, 299), IMAGE_PRESETS["imagenet"], "--image-resize"),
    ],
)
def test_preparation_is_never_guessed(tmp_path, shape, format, message):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.png", shape, format)
