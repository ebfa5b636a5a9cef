"""The few validation images that a report shows: selecting them, and storing each step's thumbnails."""

from __future__ import annotations

import base64
import io
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from mmcis.structures.scenario import Scenario

if TYPE_CHECKING:
    from mmcis.structures.annotations import Annotations

SCORE_THR = 0.5
THUMBNAIL_SIZE = 480
MAX_PREFERRED_INSTANCES = 15


def select_images(annotations: Annotations, scenario: Scenario, num_images: int) -> list[int]:
    """Return the indices of up to `num_images` images, selected greedily to cover every step's classes."""
    class_to_step = {name: step for step, names in enumerate(scenario.steps) for name in names}
    candidates = {
        index: image.get_class_names() & class_to_step.keys()
        for index, image in enumerate(annotations.images)
    }
    step_counts: Counter[int] = Counter()
    covered_classes: set[str] = set()

    def get_priority(index: int) -> tuple[float, ...]:
        steps = {class_to_step[name] for name in candidates[index]}
        return (
            sum(not step_counts[step] for step in steps),
            bool(steps) and len(annotations.images[index].instances) <= MAX_PREFERRED_INSTANCES,
            sum(1 / (1 + step_counts[step]) for step in sorted(steps)),
            len(candidates[index] - covered_classes),
        )

    selected_inds: list[int] = []
    while candidates and len(selected_inds) < num_images:
        selected_inds.append(max(candidates, key=get_priority))
        names = candidates.pop(selected_inds[-1])
        step_counts.update({class_to_step[name] for name in names})
        covered_classes |= names
    return selected_inds


def build_sample(
    image: np.ndarray, instances: Any, classes: Sequence[str], *, with_scores: bool = True
) -> dict[str, Any]:
    """Return a thumbnail of the masks, and a tag for each, positioned in percent. See `draw_instances`."""
    from mmcis.visualization.drawing import draw_instances  # `compare` needs no OpenCV.

    drawing = draw_instances(image, instances, classes, score_thr=SCORE_THR, captions=False)
    height, width = drawing.shape[:2]
    detections = zip(*(instances.get(key).tolist() for key in ('scores', 'labels', 'bboxes')), strict=True)
    tags = [
        {
            'name': classes[label],
            'label': label,
            'score': round(score, 2) if with_scores else None,
            'x': round(50 * (left + right) / width, 1),
            'y': round(50 * (top + bottom) / height, 1),
        }
        for score, label, (left, top, right, bottom) in sorted(detections)
        if score >= SCORE_THR
    ]
    return {'webp': encode_thumbnail(drawing, THUMBNAIL_SIZE), 'tags': tags}


def encode_thumbnail(image: np.ndarray, max_size: int) -> str:
    """Return an RGB image as base64 WebP."""
    thumbnail = Image.fromarray(image)
    thumbnail.thumbnail((max_size, max_size))
    thumbnail.save(encoded := io.BytesIO(), 'WEBP', quality=80)
    return base64.b64encode(encoded.getvalue()).decode()


def get_samples_file(step: int | None) -> str:
    """Return the name of the file with a step's samples by image name. Step None is the ground truth."""
    return 'samples/annotations.json' if step is None else f'samples/step_{step}.json'


def read_samples(work_dir: Path, step: int | None) -> dict[str, dict[str, Any]]:
    path = work_dir / get_samples_file(step)
    return json.loads(path.read_bytes()) if path.exists() else {}
