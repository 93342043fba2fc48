"""What a model's owner tells its clients about their files. It is public, and stored with the model."""

from collections.abc import Mapping
from math import isfinite
from typing import Any, Literal

import msgspec

from mpc_runtime.errors import InputError, ModelError
from mpc_runtime.model.frames import NOTES_KEY
from mpc_runtime.model.plan import Port

MAX_IMAGE_SIDE = 8192


class ImageFormat(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a picture becomes a tensor: resize, crop, then (pixel / 255 - mean) / std for each channel."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    shorter_side: int | None = None  # resize to this and crop the centre; None stretches the whole picture
    size: tuple[int, int] | None = None  # width and height, for a model that leaves them open
    filter: Literal["bilinear", "bicubic", "nearest"] = "bilinear"
    bgr: bool = False

    def __post_init__(self) -> None:
        if not all(map(isfinite, self.mean + self.std)) or not all(value > 0 for value in self.std):
            raise InputError("an image's mean must be finite, and its standard deviation above zero")
        if not all(0 < side <= MAX_IMAGE_SIDE for side in (*(self.size or ()), self.shorter_side or 1)):
            raise InputError(f"an image's sides must be from 1 to {MAX_IMAGE_SIDE} pixels")


IMAGE_PRESETS = {
    "imagenet": ImageFormat(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), shorter_side=256),
    "unit": ImageFormat(),
    "bytes": ImageFormat(std=(1 / 255,)),
}


class Description(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The names of a table's columns, the treatment of images, and the names of classes."""

    columns: tuple[str, ...] = ()
    image: ImageFormat | None = None
    labels: tuple[str, ...] = ()
    version: Literal[1] = 1

    def to_notes(self) -> dict[str, Any]:
        """The form that `deploy` and `share_model` take as `notes`."""
        return {NOTES_KEY: msgspec.json.decode(msgspec.json.encode(self))}

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> "Description":
        """A model whose notes have no description gets an empty one."""
        try:
            return msgspec.convert(notes.get(NOTES_KEY, {}), cls)
        except msgspec.ValidationError as error:
            raise ModelError(
                f"the model's description cannot be read ({error}); upgrade mpc-runtime, or ask the model's owner"
            ) from None


def row_shape(port: Port) -> tuple[int, ...]:
    """The shape of one row of a port, with -1 for each open axis."""
    return (-1,) if port.any_rank else tuple(size if isinstance(size, int) else -1 for size in port.shape[1:])
