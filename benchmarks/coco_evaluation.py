"""The evaluation case: a generated validation set of COCO's size, with 100 predicted masks an image."""

import contextlib
import io
import json
import math
from pathlib import Path

import cv2
import numpy as np
import torch
from mmdet.evaluation import CocoMetric
from mmengine.device import get_device
from pycocotools import mask as rle
from timing import measure_call, summarize

from mmcis.datasets.loading import read_annotations
from mmcis.evaluation.metric import ClassAPMetric
from mmcis.utils.logging import suppress_logging

HEIGHT, WIDTH, NUM_DETECTIONS = 480, 640, 100
CLASSES = [f'class {index}' for index in range(80)]
FREQUENCIES = 1 / np.arange(1, 81) / sum(1 / np.arange(1, 81))


def _sample_ellipse(generator):
    radius = np.exp(generator.uniform(2, 5.3))
    return np.array([*generator.uniform(0, (WIDTH, HEIGHT)), radius, radius * generator.uniform(0.6, 1.4)])


def _compute_outline(ellipse):
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    points = ellipse[:2] + ellipse[2:] * np.stack([np.cos(angles), np.sin(angles)], 1)
    return points.clip(0, (WIDTH - 1, HEIGHT - 1)).round(1)


def _write_ground_truth(path, num_images, generator):
    """Write about seven objects an image, of a few classes each, as in COCO."""
    gt_objects, annotations = [], []
    for image in range(num_images):
        labels = generator.choice(generator.choice(80, 3, p=FREQUENCIES), generator.integers(1, 14))
        gt_objects.append([(_sample_ellipse(generator), int(label)) for label in labels])
        for ellipse, label in gt_objects[-1]:
            polygons = [_compute_outline(ellipse).ravel().tolist()]
            mask = rle.merge(rle.frPyObjects(polygons, HEIGHT, WIDTH))
            extent = dict(
                segmentation=polygons, bbox=rle.toBbox(mask).tolist(), area=int(rle.area(mask)), iscrowd=0
            )
            annotations.append(dict(id=len(annotations) + 1, image_id=image, category_id=label, **extent))
    image_entries = [
        dict(id=image, file_name=f'{image}.jpg', height=HEIGHT, width=WIDTH) for image in range(num_images)
    ]
    categories = [dict(id=label, name=name) for label, name in enumerate(CLASSES)]
    path.write_text(
        json.dumps(dict(info={}, images=image_entries, annotations=annotations, categories=categories))
    )
    return gt_objects


def _generate_predictions(objects, generator):
    """Return a close match for each object, then rough duplicates, then false positives."""
    masks, rows = np.zeros((NUM_DETECTIONS, HEIGHT, WIDTH), np.uint8), []
    for index, mask in enumerate(masks):
        ellipse, label = objects[index % len(objects)]
        is_close = index < len(objects)
        if index < 60:
            ellipse = ellipse + generator.normal(0, 0.08 if is_close else 0.3, 4) * ellipse[2]
        else:
            ellipse, label = _sample_ellipse(generator), generator.choice(80, p=FREQUENCIES)
        outline = _compute_outline(ellipse)
        cv2.fillPoly(mask, [outline.astype(np.int32)], 1)
        rows.append([*outline.min(0), *outline.max(0), generator.random() * (1 if is_close else 0.5), label])
    table = torch.tensor(rows, dtype=torch.float32, device=get_device())
    masks = torch.from_numpy(masks.view(bool)).to(get_device())
    return dict(bboxes=table[:, :4], scores=table[:, 4], labels=table[:, 5].long(), masks=masks)


def evaluate_coco(directory, num_images=5000):
    generator, path = np.random.default_rng(0), Path(directory, 'val.json')
    gt_objects, metrics, results = _write_ground_truth(path, num_images, generator), [], []

    def build_mmdet_metric():
        metrics.append(CocoMetric(str(path), metric=['bbox', 'segm']))
        metrics[0].dataset_meta = dict(classes=CLASSES)

    def build_mmcis_metric():
        metrics.append(ClassAPMetric(read_annotations(dict(ann_file=str(path))), CLASSES))

    with contextlib.redirect_stdout(io.StringIO()), suppress_logging():
        samples = [[measure_call(build_mmdet_metric), measure_call(build_mmcis_metric)]]
        for image, objects in enumerate(gt_objects):
            batch = [
                dict(
                    img_id=image,
                    ori_shape=(HEIGHT, WIDTH),
                    pred_instances=_generate_predictions(objects, generator),
                )
            ]
            samples.append([measure_call(lambda m=metric, b=batch: m.process(None, b)) for metric in metrics])
        samples.append(
            [measure_call(lambda m=metric: results.append(m.evaluate(num_images))) for metric in metrics]
        )
    # CocoMetric rounds to three decimals.
    if not math.isclose(
        results[0]['coco/segm_mAP'], results[1]['segm'].compute_mean_ap(CLASSES), abs_tol=6e-4
    ):
        raise AssertionError(f'The two metrics disagree: {results}')
    return summarize(samples, total=sum)
