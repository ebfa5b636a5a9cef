"""Writes a downscaled copy of a COCO dataset with polygon masks, for training on a CPU."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from mmcis.datasets.image_io import read_image
from mmcis.datasets.masks import parse_mask
from mmcis.datasets.writers.coco import format_coco
from mmcis.structures.annotations import Annotations, ImageRecord
from mmcis.utils.files import atomic_write, write_text

JPEG_QUALITY = 80


def write_downscaled(annotations: Annotations, directory: Path, split: str, longest_side: int) -> None:
    """Write `<split>.json` and `<split>/` with no image larger than `longest_side`."""
    images = []
    for image in annotations.images:
        scale = min(longest_side / max(image.height, image.width), 1)
        height, width = max(round(image.height * scale), 1), max(round(image.width * scale), 1)
        downscaled = ImageRecord(image.id, str(directory / split / f'{int(image.id):04}.jpg'), height, width)
        pixels = Image.fromarray(read_image(image.path, (image.height, image.width))[..., ::-1])
        with atomic_write(downscaled.path) as file:
            pixels.resize((width, height), Image.Resampling.LANCZOS).save(file, 'JPEG', quality=JPEG_QUALITY)
        factors = (width / image.width, height / image.height)
        # The benchmarks are defined by the annotations that have masks.
        for instance in (instance for instance in image.instances if not instance.ignore_reason):
            polygons = [(np.reshape(points, (-1, 2)) * factors).ravel().tolist() for points in instance.mask]
            mask = parse_mask([[round(value, 1) for value in points] for points in polygons], height, width)
            if mask is not None:
                downscaled.instances.append(replace(instance, mask=mask, size=(height, width)))
        images.append(downscaled)
    write_text(directory / f'{split}.json', format_coco(replace(annotations, images=images)))
