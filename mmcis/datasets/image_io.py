"""Reads images, identically for training, evaluation and prediction."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from mmcis.datasets.jpeg import END_OF_IMAGE, find_jpeg_error
from mmcis.utils.errors import InputError

MAX_SIDE = 30_000
MAX_PIXELS = 120_000_000
IMAGE_SUFFIXES = (
    *('.jpg', '.jpeg', '.jpe', '.jfif', '.mpo', '.png', '.bmp', '.tif', '.tiff', '.webp'),
    *('.avif', '.gif', '.jp2', '.j2k', '.pbm', '.pgm', '.ppm', '.pnm'),
)
#: Values lie below 2 ** bit_depth. A depth of 1 is floating-point data in [0, 1].
BIT_DEPTHS = (1, 8, 10, 12, 14, 16, 20, 24, 32)

_JPEG_FORMATS = ('JPEG', 'MPO')
_TRAILERS = {**dict.fromkeys(_JPEG_FORMATS, END_OF_IMAGE), 'PNG': b'IEND\xaeB`\x82'}
#: Not every OpenCV build decodes these.
_PILLOW_FORMATS = ('AVIF', 'GIF')
_TIFF_SIGNATURES = (b'II*\0', b'MM\0*', b'II+\0', b'MM\0+')
_SIZE_LIMIT = f'exceeds the limit of {MAX_SIDE:,} pixels per side and {MAX_PIXELS:,} in total'


class ImageReadError(InputError):
    """An image file is missing, corrupt or too large.

    A DataLoader re-raises a worker's exception from its text alone, so `path` is parsed from the message.
    """

    @classmethod
    def from_path(cls, path: str | os.PathLike, reason: str) -> 'ImageReadError':
        return cls(f'The image {path} cannot be read: {reason}.')

    @property
    def path(self) -> str:
        return re.findall(r'The image (.*?) cannot be read: ', str(self))[-1]


class ImageHeader(NamedTuple):
    """An image's (height, width) after and before its EXIF `orientation` (1 to 8) is applied."""

    upright: tuple[int, int]
    stored: tuple[int, int]
    orientation: int


def check_size(height: int, width: int, description: str) -> None:
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise InputError(f'{description}, at {width} x {height}, {_SIZE_LIMIT}. Downscale or tile it.')


def read_image(
    path: str | os.PathLike, size: tuple[int, int] | None = None, *, bit_depth: int | None = None
) -> np.ndarray:
    """Decode an image to (height, width, 3) uint8 BGR, with its EXIF orientation applied, as mmdet does.

    Args:
        size: the (height, width) in its annotations. If only the stored pixels have that size, the labeling
            tool ignored the orientation, and so does this function.
        bit_depth: see `convert_to_uint8`.
    """
    pixels = decode_image(path)
    if size is not None and pixels.shape[:2] != size:
        pixels = decode_image(path, apply_orientation=False)
        if pixels.shape[:2] != size:
            raise ImageReadError.from_path(path, f'it is not {size[1]} x {size[0]}, as its annotations state')
    return convert_to_uint8(pixels, bit_depth)


def convert_to_uint8(pixels: np.ndarray, bit_depth: int | None = None) -> np.ndarray:
    """Scale values in [0, 2 ** bit_depth) to uint8. Negative values and NaN become 0.

    Args:
        bit_depth: that of the training images. The image's own is used if it is greater, so that nothing
            saturates, if it is 1, or if this is None.
    """
    if pixels.dtype == np.uint8:
        return pixels
    image_depth = measure_bit_depth(pixels)
    if image_depth == 1:
        scaled = pixels * np.float32(255) + 0.5
    else:
        scaled = pixels * np.float32(2.0 ** (8 - max(image_depth, bit_depth or 0)))
    return np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).astype(np.uint8)


def measure_bit_depth(pixels: np.ndarray) -> int:
    """Return the smallest of `BIT_DEPTHS` that holds every finite value."""
    is_float = pixels.dtype.kind == 'f'
    maximum = float(pixels.max(initial=0, where=np.isfinite(pixels)) if is_float else pixels.max())
    depths = BIT_DEPTHS if is_float else BIT_DEPTHS[1:]
    return next((depth for depth in depths if maximum < 2**depth), depths[-1])


def decode_image(path: str | os.PathLike, *, apply_orientation: bool = True) -> np.ndarray:
    """Decode an image to (height, width, 3) BGR in the file's data type."""
    with _wrap_read_errors(path):
        if not _is_tiff_without_pillow_mode(path):
            with open_image(path) as image:
                if image.format in _PILLOW_FORMATS:
                    oriented = ImageOps.exif_transpose(image) if apply_orientation else image
                    return cv2.cvtColor(np.asarray(oriented.convert('RGB')), cv2.COLOR_RGB2BGR)
                _verify_jpeg(image, path)
        flags = cv2.IMREAD_ANYDEPTH | (0 if apply_orientation else cv2.IMREAD_IGNORE_ORIENTATION)
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags | cv2.IMREAD_ANYCOLOR)
        if pixels is None:
            raise ValueError('it is truncated, corrupt or in a format that OpenCV does not support')
        check_size(pixels.shape[0], pixels.shape[1], 'the file')
    # OpenCV cannot add or drop channels while it decodes floating-point data.
    return cv2.merge([pixels] * 3) if pixels.ndim == 2 else np.ascontiguousarray(pixels[..., :3])


def read_header(path: str | os.PathLike, *, verify: bool = False) -> ImageHeader:
    """Read an image's size. Any file but a JPEG or PNG that ends in its trailer is decoded for that.

    Args:
        verify: also check the compressed data of a JPEG, or the checksums of a PNG.
    """
    orientation = 1
    if not _is_tiff_without_pillow_mode(path):
        with open_image(path) as image:
            stored = (image.height, image.width)
            # `getexif` decodes the whole of a PNG that has no EXIF data.
            tag = image.getexif().get(ExifTags.Base.Orientation, 1) if 'exif' in image.info else 1
            orientation = int(tag) if tag in range(2, 9) else 1
            trailer = _TRAILERS.get(image.format or '')
            if trailer and _has_trailer(path, trailer) and (orientation == 1 or image.format != 'PNG'):
                if verify:
                    _verify_jpeg(image, path)
                    image.verify()
                return ImageHeader(stored[::-1] if orientation > 4 else stored, stored, orientation)
    status = os.stat(path)
    return _decode_header(os.fspath(path), orientation, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=2**17)
def _decode_header(path: str, orientation: int, file_version: tuple[int, ...]) -> ImageHeader:
    """A command needs each size several times. `file_version` is part of the cache's key."""
    upright = decode_image(path).shape
    unrotated = upright if orientation == 1 else decode_image(path, apply_orientation=False).shape
    return ImageHeader((upright[0], upright[1]), (unrotated[0], unrotated[1]), orientation)


def is_8_bit(path: str | os.PathLike) -> bool:
    """Return True if the file's signature or header shows 8-bit data, and False if only decoding can tell."""
    with _wrap_read_errors(path), open(path, 'rb') as file:
        header = file.read(25)
    if header.startswith(b'\x89PNG'):
        return header[24:] != b'\x10'
    return header.startswith((b'\xff\xd8', b'BM', b'GIF', b'RIFF')) or header[4:8] == b'ftyp'


@contextmanager
def open_image(path: str | os.PathLike) -> Iterator[Image.Image]:
    """Open an image without decoding it, and check its size."""
    with _wrap_read_errors(path), warnings.catch_warnings():
        warnings.simplefilter('ignore')  # Pillow warns of large images and of malformed EXIF data.
        with Image.open(path) as image:
            check_size(image.height, image.width, 'the file')
            yield image


@contextmanager
def _wrap_read_errors(path: str | os.PathLike) -> Iterator[None]:
    try:
        yield
    except ImageReadError:
        raise
    except FileNotFoundError:
        raise ImageReadError.from_path(path, 'it does not exist') from None
    except Image.DecompressionBombError:
        raise ImageReadError.from_path(path, f'it {_SIZE_LIMIT}. Downscale or tile it') from None
    except (OSError, RuntimeError, SyntaxError, ValueError, cv2.error) as error:
        raise ImageReadError.from_path(path, str(error).strip().rstrip('.')) from None


def _is_tiff_without_pillow_mode(path: str | os.PathLike) -> bool:
    """Pillow cannot open a TIFF with float64 or multi-channel floating-point data, but OpenCV can."""
    with _wrap_read_errors(path), open(path, 'rb') as file:
        if file.read(4) not in _TIFF_SIGNATURES:
            return False
        try:
            with warnings.catch_warnings():
                warnings.simplefilter('ignore')
                Image.open(file)
        except Image.UnidentifiedImageError:
            return True
    return False


def _verify_jpeg(image: Image.Image, path: str | os.PathLike) -> None:
    if image.format in _JPEG_FORMATS and (message := find_jpeg_error(Path(path).read_bytes())):
        raise ValueError(f'it is truncated or corrupt ({message})')


def _has_trailer(path: str | os.PathLike, trailer: bytes) -> bool:
    with open(path, 'rb') as file:
        file.seek(-len(trailer), os.SEEK_END)
        return file.read() == trailer
