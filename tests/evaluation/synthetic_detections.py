"""Small annotations and detections, and their evaluation without a model."""

import itertools
from types import SimpleNamespace

import numpy as np
import torch
from pycocotools import mask as coco_mask

from mmcis.engine.evaluator import StepEvaluator
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.structures.rle import encode_mask
from mmcis.structures.scenario import Scenario

SIZE = (9, 11)
CLASSES = ('a', 'b', 'c')


def draw_rectangle(x, y, width, height):
    mask = np.zeros(SIZE, bool)
    mask[y : y + height, x : x + width] = True
    return mask


def build_annotations(images, ids=None):
    """From each image's (name, mask, crowd) triples."""
    records = [
        ImageRecord(
            id_,
            f'{id_}.jpg',
            *SIZE,
            [Instance(name, encode_mask(mask), SIZE, crowd) for name, mask, crowd in image],
        )
        for id_, image in zip(ids or itertools.count(), images, strict=False)
    ]
    return Annotations(records, CLASSES)


def build_sample(index, detections):
    """From (label, mask, score) triples. Each mask reaches a little outside its box."""
    boxes = np.array([coco_mask.toBbox(encode_mask(mask)) for _, mask, _ in detections]).reshape(-1, 4)
    boxes[:, 2:] = boxes[:, :2] + boxes[:, 2:] * 0.99
    instances = dict(
        bboxes=torch.tensor(boxes).float(),
        labels=torch.tensor([label for label, _, _ in detections], dtype=torch.long),
        masks=torch.tensor(np.array([mask for _, mask, _ in detections], bool)),
        scores=torch.tensor([score for _, _, score in detections]),
    )
    return dict(img_id=index, pred_instances=instances)


class ReplayEvaluator(StepEvaluator):
    """Replays each image's (label, mask, score) triples instead of running a model."""

    def __init__(self, annotations, detections):
        self.annotations, self.detections, self._seconds_per_image = annotations, detections, []

    def predict(self, detector, indices):
        for index in indices:
            sample = build_sample(index, self.detections[index])
            yield SimpleNamespace(to_dict=sample.copy)


def evaluate_detections(annotations, detections, steps=(CLASSES,), **options):
    detector = SimpleNamespace(scenario=Scenario.from_steps(steps), parameters=list)
    return ReplayEvaluator(annotations, detections).evaluate(detector, **options)
