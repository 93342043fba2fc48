"""Inputs from pictures, decoded one batch at a time."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mpc_runtime.data.description import ImageFormat, row_shape
from mpc_runtime.data.files import MAX_IMAGE_BYTES, reading
from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Port

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
MAX_PIXELS = 120_000_000
WHITE_IS_ZERO = 0

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit here


class Images:
    """Picture files that stand in for an array with one row for each."""

    def __init__(self, paths: Sequence[Path], port: Port, format: ImageFormat | None) -> None:
        if format is None:
            raise InputError(
                "the model does not say how to resize and normalise images; pass --image imagenet, unit or bytes, "
                "or --image-mean and --image-std, as the model was trained"
            )
        self._paths = paths
        self._format = format
        self._whole_numbers = "int" in port.dtype
        self._channels, self._channels_first, self._size = _layout(port, format)
        plane = self._size[::-1]
        row = (self._channels, *plane) if self._channels_first else (*plane, self._channels)
        self.shape = (len(paths), *(row if len(port.shape) == 4 else plane))

    def __getitem__(self, row: int) -> np.ndarray:
        image = self._resized(read_picture(self._paths[row], "L" if self._channels == 1 else "RGB"))
        pixels = np.asarray(image).reshape(image.height, image.width, self._channels)
        values = (pixels / 255 - self._format.mean) / self._format.std
        if self._format.bgr:
            values = values[..., ::-1]
        if self._channels_first:
            values = values.transpose(2, 0, 1)
        values = values.reshape(self.shape[1:])
        return np.rint(values).astype(np.int64) if self._whole_numbers else values.astype(np.float32)

    def _resized(self, image: Image.Image) -> Image.Image:
        box = None
        if side := self._format.shorter_side:
            # The part that resizing and then cropping would keep, without the large picture between the two.
            starts, ends = [], []
            for original, kept in zip(image.size, self._size, strict=True):
                resized = original * side // min(image.size)
                start = round((resized - kept) / 2)
                starts.append(start * original / resized)
                ends.append((start + kept) * original / resized)
            box = (starts[0], starts[1], ends[0], ends[1])
        return image.resize(self._size, Image.Resampling[self._format.filter.upper()], box)


def _layout(port: Port, format: ImageFormat) -> tuple[int, bool, tuple[int, int]]:
    """Reads from an input's shape its number of channels, whether they come first, and its width and height."""
    match row_shape(port):
        case (1 | 3 as channels, height, width):
            first = True
        case (height, width, 1 | 3 as channels):
            first = False
        case (height, width):
            channels, first = 1, True
        case _:
            raise InputError(f"input {port.name!r} has shape {list(port.shape)}, which is no batch of images")
    size = format.size or (width, height)
    if -1 in size:
        raise InputError(f"input {port.name!r} leaves an image's size open; pass --image-size WIDTH HEIGHT")
    if any(fixed not in (-1, given) for fixed, given in zip((width, height), size, strict=True)):
        raise InputError(f"input {port.name!r} has shape {list(port.shape)}, which --image-size contradicts")
    if {len(format.mean), len(format.std)} - {1, channels}:
        raise InputError(f"input {port.name!r} has {channels} channel(s): give as many means and deviations, or one")
    if format.shorter_side and format.shorter_side < max(size):
        raise InputError(
            f"a side of {format.shorter_side} is too short for a crop of {size[0]}x{size[1]}; raise --image-resize"
        )
    return channels, first, size


def read_picture(path: Path, mode: str = "RGB") -> Image.Image:
    """Opens a picture as a viewer shows it: upright, at 8 bits, and on white where it is transparent."""
    too_large = InputError(f"{path} has more than {MAX_PIXELS:,} pixels; scale it down")
    with reading(path, MAX_IMAGE_BYTES), path.open("rb") as file:
        try:
            opened = Image.open(file, formats=FORMATS)
            if opened.width * opened.height > MAX_PIXELS:
                raise too_large
            # A phone's photo (MPO) carries previews as further frames.
            if getattr(opened, "is_animated", False) and opened.format != "MPO":
                raise InputError(f"{path} has several frames or pages; save the one to use as a PNG file")
            image = ImageOps.exif_transpose(opened)
        except Image.DecompressionBombError:
            raise too_large from None
        except (OSError, ValueError, SyntaxError, EOFError, TypeError):
            raise InputError(f"{path} is damaged, or is not one of {', '.join(FORMATS)}") from None
    if image.mode.startswith("I;16"):
        image = _eight_bits(image, getattr(opened, "tag_v2", {}))
    elif image.mode in ("I", "F", "LAB"):
        raise InputError(f"{path} has 32-bit or Lab pixels, with no known scale; save it as a PNG or .npy file")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _eight_bits(image: Image.Image, tiff_tags: Mapping[int, Any]) -> Image.Image:
    """Pillow leaves deep grey as it is stored, though a TIFF file may use only 12 bits, or count from white."""
    white = 2 ** tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    levels = np.asarray(image)
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO:
        levels = white - levels
    if "transparency" in image.info:
        levels = np.where(levels == image.info["transparency"], white, levels)
    return Image.fromarray(np.rint(levels * np.float32(255 / white)).astype(np.uint8))
