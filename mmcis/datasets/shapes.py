"""A generated dataset that a tiny network learns in minutes: colored shapes on a gray background."""

import os
from pathlib import Path

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from mmcis.datasets.writers.coco import format_coco
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.utils.files import atomic_write, write_text


def _build_radial_polygon(num_vertices: int, *radii: float) -> np.ndarray:
    """(num_vertices, 2) points around the origin, from the top, at each of `radii` cyclically."""
    angles = np.arange(num_vertices) * 2 * np.pi / num_vertices
    return np.stack([np.sin(angles), -np.cos(angles)], axis=1) * np.resize(radii, num_vertices)[:, None]


_CROSS_ARM = np.array([[-0.4, -0.4], [-0.4, -1], [0.4, -1]])
_ROTATION_90 = np.array([[0, 1], [-1, 0]])

# Each class's polygon within [-1, 1], and its color as BGR.
SHAPES = {
    'circle': (_build_radial_polygon(24, 1), (50, 50, 230)),
    'square': (np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * 0.85, (60, 210, 60)),
    'triangle': (np.array([[0, -1], [1, 0.9], [-1, 0.9]]), (240, 100, 50)),
    'diamond': (_build_radial_polygon(4, 1), (40, 220, 235)),
    'cross': (
        np.vstack([_CROSS_ARM @ np.linalg.matrix_power(_ROTATION_90, n) for n in range(4)]),
        (220, 60, 220),
    ),
    'star': (_build_radial_polygon(10, 1, 0.58), (225, 225, 50)),
}
CLASSES = tuple(SHAPES)


def write_shapes(
    directory: str | os.PathLike, *, train: int = 300, val: int = 60, size: int = 128, seed: int = 0
) -> Path:
    """Write `train.json`, `val.json`, `train/` and `val/`, with images of `size` x `size` pixels.

    An image has two to four objects that do not overlap. Any six consecutive images contain every class.
    """
    directory = Path(directory)
    for stream, (split, num_images) in enumerate({'train': train, 'val': val}.items()):
        generator = np.random.default_rng([seed, stream])
        images = []
        for image_id in range(1, num_images + 1):
            pixels, instances = _generate_image(
                generator, size, first_class=CLASSES[(image_id - 1) % len(CLASSES)]
            )
            images.append(
                ImageRecord(image_id, str(directory / split / f'{image_id:04}.png'), size, size, instances)
            )
            with atomic_write(images[-1].path) as file:
                file.write(cv2.imencode('.png', pixels)[1].tobytes())
        write_text(directory / f'{split}.json', format_coco(Annotations(images, CLASSES)))
    return directory


def _generate_image(
    generator: np.random.Generator, size: int, first_class: str
) -> tuple[np.ndarray, list[Instance]]:
    pixels = np.full((size, size, 3), generator.uniform(50, 110) + generator.uniform(-8, 8, 3))
    num_instances = generator.integers(2, 5)
    footprints: list[tuple[np.ndarray, float]] = []
    instances: list[Instance] = []
    for _ in range(200):
        radius = generator.uniform(0.11, 0.19) * size
        center = generator.uniform(radius, size - radius, 2)
        if any(np.abs(center - other).max() < radius + other_radius for other, other_radius in footprints):
            continue
        name = CLASSES[generator.integers(len(CLASSES))] if footprints else first_class
        polygon, color = SHAPES[name]
        instances.append(
            Instance(name, [(center + radius * polygon).round(1).ravel().tolist()], (size, size))
        )
        pixels[coco_mask.decode(instances[-1].to_rle()) > 0] = color + generator.uniform(-20, 20, 3)
        footprints.append((center, radius))
        if len(instances) == num_instances:
            break
    return (pixels + generator.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8), instances
