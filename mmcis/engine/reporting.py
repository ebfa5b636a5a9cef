"""Draws a report's images, and writes them with its page."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from mmcis.datasets.bit_depth import get_bit_depth
from mmcis.datasets.image_io import read_image
from mmcis.engine.evaluator import StepEvaluator
from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.structures.annotations import ImageRecord, Instance
from mmcis.structures.scenario import Scenario
from mmcis.utils.output_directory import OutputDirectory
from mmcis.visualization.error_context import ErrorGallery
from mmcis.visualization.error_gallery import draw_error
from mmcis.visualization.report import REPORT_FILE, render_run_report
from mmcis.visualization.samples import build_sample, get_samples_file, select_images


def list_report_files(steps: Iterable[int]) -> list[str]:
    return [REPORT_FILE, *map(get_samples_file, [None, *steps])]


def write_report(
    output: OutputDirectory,
    results: dict[str, Any],
    evaluator: StepEvaluator,
    detector: BaseIncrementalDetector,
    *,
    scenario: Scenario,
    num_images: int,
    source_step: int | None = None,
    train_counts: Mapping[str, int] | None = None,
) -> None:
    """Write the report whose last step is `detector`'s. See `render_run_report` for the last two arguments.

    Args:
        scenario: all steps of the run, whose classes the sample images cover.
        num_images: the number of sample images. With 0, the page has no image at all.
    """
    record, images, classes = results['steps'][-1], evaluator.annotations.images, scenario.classes
    gt_samples, pred_samples = {}, {}
    for sample in evaluator.predict(detector, select_images(evaluator.annotations, scenario, num_images)):
        image = images[sample.img_id]
        # File names can repeat across directories; indices cannot.
        name = f'{Path(image.path).name} (#{sample.img_id + 1})'
        pixels = _read_pixels(evaluator, image)
        gt_samples[name] = build_sample(
            pixels, _convert_to_detections(image, classes), classes, with_scores=False
        )
        pred_samples[name] = build_sample(pixels, sample.pred_instances, classes)
    output.write_text(get_samples_file(None), json.dumps(gt_samples))
    output.write_text(get_samples_file(record['step']), json.dumps(pred_samples))

    def draw_examples(key: str) -> list[tuple[dict[str, Any], str]]:
        pairs = [(example, images[example['image_index']]) for example in record.get(key, ()) if num_images]
        return [
            (example, draw_error(_read_pixels(evaluator, image), image, example)) for example, image in pairs
        ]

    gallery = ErrorGallery(draw_examples('worst_misses'), draw_examples('worst_false_detections'))
    page = render_run_report(
        output.path, results, gallery=gallery, source_step=source_step, train_counts=train_counts
    )
    output.write_text(REPORT_FILE, page)


def _read_pixels(evaluator: StepEvaluator, image: ImageRecord) -> np.ndarray:
    bit_depth = get_bit_depth(evaluator.loader_cfg['dataset']['pipeline'])
    return read_image(image.path, (image.height, image.width), bit_depth=bit_depth)[..., ::-1]


class _LazyMasks:
    """Masks that are decoded as they are drawn: a large photo's would not fit in memory together."""

    def __init__(self, instances: Sequence[Instance]) -> None:
        self.instances = instances

    def __getitem__(self, index: int) -> np.ndarray:
        return coco_mask.decode(self.instances[index].to_rle()).view(bool)


def _convert_to_detections(image: ImageRecord, classes: Sequence[str]) -> dict[str, Any]:
    labels = {name: label for label, name in enumerate(classes)}
    instances = [instance for instance in image.instances if instance.name in labels and not instance.crowd]
    return {
        'masks': _LazyMasks(instances),
        'bboxes': np.array([instance.bbox for instance in instances]),
        'labels': np.array([labels[instance.name] for instance in instances]),
        'scores': np.ones(len(instances)),
    }
