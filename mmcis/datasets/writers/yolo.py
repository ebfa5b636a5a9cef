"""Serializes polygons as a YOLO segmentation dataset."""

from collections.abc import Sequence

import numpy as np
import yaml

from mmcis.datasets.writers.polygons import join_rings
from mmcis.structures.annotations import ImageRecord


def format_yolo_config(classes: Sequence[str], image_directory: str) -> str:
    content = {'train': image_directory, 'names': dict(enumerate(classes))}
    return yaml.safe_dump(content, allow_unicode=True, sort_keys=False)


def format_yolo_rows(image: ImageRecord, classes: Sequence[str]) -> str:
    """A row holds one polygon, so an object's parts are joined."""
    rows = []
    for instance in image.instances:
        polygon = join_rings([np.reshape(part, (-1, 2)) for part in instance.mask])
        # Seven digits resolve 0.01 pixel in the largest image.
        values = (f'{value:.7f}' for value in (polygon / (image.width, image.height)).ravel())
        rows.append(f'{classes.index(instance.name)} {" ".join(values)}\n')
    return ''.join(rows)
