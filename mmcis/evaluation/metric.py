"""COCO's mask and box AP for each class, by name."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from mmengine.dist import all_gather_object
from mmengine.evaluator import BaseMetric

from mmcis.evaluation.average_precision import (
    MAX_DETECTIONS,
    compute_average_precision,
    match_detections,
    unpack_matches,
)
from mmcis.evaluation.class_metrics import AP_KEYS, ClassAP, ClassMetrics
from mmcis.evaluation.error_collector import MIN_BOX_IOU, ErrorCollector, MatchedImage
from mmcis.evaluation.intervals import ImageBootstrap
from mmcis.evaluation.overlaps import ImageGroundTruth
from mmcis.evaluation.thresholds import CANDIDATE_THRS
from mmcis.utils.errors import InputError

if TYPE_CHECKING:
    from mmcis.structures.annotations import Annotations

#: For each of `AP_KEYS`, its index in an array of (mask and box, IoU thresholds).
_AP_INDICES = {'segm': np.s_[0, :], 'segm_50': np.s_[0, :1], 'bbox': np.s_[1, :]}

_ground_truth_cache: dict[int, list[ImageGroundTruth]] = {}


def _get_ground_truth(annotations: Annotations) -> list[ImageGroundTruth]:
    """Cached for the lifetime of `annotations`, since every step is evaluated on the same set."""
    key = id(annotations)
    if key not in _ground_truth_cache:
        _ground_truth_cache[key] = [ImageGroundTruth(image) for image in annotations.images]
        weakref.finalize(annotations, _ground_truth_cache.pop, key)
    return _ground_truth_cache[key]


class ImageResult(NamedTuple):
    """What AP needs of an image's D detections. The matches are those of `match_detections`."""

    image_index: int
    labels: np.ndarray  # (D,)
    scores: np.ndarray  # (D,)
    segm_matches: np.ndarray  # (D, 2)
    bbox_matches: np.ndarray  # (D, 2)


class ClassAPMetric(BaseMetric):
    """COCO's AP of each class, over all areas and 100 detections, with LVIS's rules for partial labels.

    Each image is matched as it arrives, so no mask is kept, and ranks exchange a few bytes per detection.

    Args:
        annotations: the validation set. A sample's `img_id` is its index in `annotations.images`.
        classes: the name of each predicted label.
        error_collector: receives each image's matches.
    """

    # Any value but None suppresses BaseMetric's warning.
    default_prefix = 'unused'

    def __init__(
        self, annotations: Annotations, classes: Sequence[str], error_collector: ErrorCollector | None = None
    ) -> None:
        super().__init__()
        self.annotations, self.error_collector = annotations, error_collector
        self.classes = tuple(classes)
        self._labels = {name: label for label, name in enumerate(self.classes)}
        self._ground_truth = _get_ground_truth(annotations)

    def process(self, data_batch: Any, data_samples: Sequence[Any]) -> None:
        """Match a batch of `DetDataSample`s, or of the dicts that mmengine's `Evaluator` makes of them."""
        for sample in data_samples:
            self.results.append(self._match_image(sample.get('img_id'), sample.get('pred_instances')))

    def _match_image(self, image_index: int, pred_instances: Any) -> ImageResult:
        ground_truth = self._ground_truth[image_index]
        labels = pred_instances.get('labels').cpu().numpy().astype(np.int32)
        scores = pred_instances.get('scores').detach().float().cpu().numpy()
        if not len(labels):
            return ImageResult(image_index, labels, scores, *np.zeros((2, 0, 2), np.uint16))
        boxes = pred_instances.get('bboxes').detach().float().cpu().numpy()
        masks = pred_instances.get('masks').bool()
        image = ground_truth.image
        if masks.shape[1:] != (image.height, image.width):
            raise InputError(
                f'The masks predicted for {image.path} are {masks.shape[2]} x {masks.shape[1]}, '
                f'but its annotations say {image.width} x {image.height}.'
            )
        order = np.lexsort((-scores, labels))
        rank_in_class = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        keep_inds = order[rank_in_class < MAX_DETECTIONS]
        gt_labels = np.array([self._labels.get(name, -1) for name in ground_truth.names], int)
        candidates = same_class = labels[:, None] == gt_labels
        gt_labels[ground_truth.ignored] = -1
        box_ious = ground_truth.compute_box_ious(boxes)
        if self.error_collector:
            is_confident = scores[:, None] > CANDIDATE_THRS[0]
            candidates = same_class | (is_confident & (box_ious >= MIN_BOX_IOU) & (gt_labels >= 0))
        mask_ious = ground_truth.compute_mask_ious(masks, candidates)
        # LVIS: an unmatched detection may be correct where its class is not labeled completely.
        names = [self.classes[label] for label in labels[keep_inds]]
        ignore_unmatched = np.array(
            [name in image.not_exhaustive or not image.is_verified(name) for name in names]
        )
        (segm_matches, matched_gt_inds), (bbox_matches, _) = (
            match_detections((ious * same_class)[keep_inds], ground_truth.ignored, ignore_unmatched)
            for ious in (mask_ious, box_ious)
        )
        if self.error_collector:
            self.error_collector.add_image(
                MatchedImage(
                    image_index=image_index,
                    labels=labels[keep_inds],
                    scores=scores[keep_inds],
                    matched_gt_inds=matched_gt_inds,
                    ignored=unpack_matches(segm_matches, 0)[1],
                    gt_labels=gt_labels,
                    mask_ious=mask_ious[keep_inds],
                    box_ious=box_ious[keep_inds],
                    masks=masks,
                    mask_inds=keep_inds,
                )
            )
        return ImageResult(image_index, labels[keep_inds], scores[keep_inds], segm_matches, bbox_matches)

    def evaluate(self, size: int) -> dict[str, ClassMetrics]:
        """Return the metrics under each of `AP_KEYS`, on every rank, once `size` images are processed."""
        # Keyed by image, so that an image with which a sampler pads a rank's shard counts once.
        results = {
            result.image_index: result for shard in all_gather_object(self.results) for result in shard
        }
        self.results.clear()
        if len(results) < size:
            raise RuntimeError(f'Only {len(results)} of the {size} validation images were predicted.')
        return self.compute_metrics(list(results.values()))

    def compute_metrics(self, results: list[ImageResult]) -> dict[str, ClassMetrics]:
        metrics = {key: ClassMetrics(dict.fromkeys(self.classes)) for key in AP_KEYS}
        if not results:
            return metrics
        images = self.annotations.images
        gt_image_inds = defaultdict(list)
        for image_index, image in enumerate(images):
            for instance in image.instances:
                if not instance.crowd:
                    gt_image_inds[instance.name].append(image_index)
        # pycocotools breaks a tie in score by image id.
        has_integer_ids = all(isinstance(image.id, int) for image in images)
        results = sorted(
            results,
            key=lambda item: (images[item.image_index].id if has_integer_ids else 0, item.image_index),
        )
        result_inds, *columns = zip(*results, strict=True)
        labels, scores, segm_matches, bbox_matches = map(np.concatenate, columns)
        image_inds = np.repeat(result_inds, [len(result.labels) for result in results])
        order = np.lexsort((-scores, labels))
        starts = np.searchsorted(labels[order], np.arange(len(self.classes) + 1))
        bootstrap = ImageBootstrap(len(images))
        for label, name in enumerate(self.classes):
            if num_instances := len(gt_image_inds[name]):
                rows = order[starts[label] : starts[label + 1]]
                matches = segm_matches[rows], bbox_matches[rows]
                aps = np.array([compute_average_precision(item, num_instances) for item in matches])
                replicates = bootstrap.resample_class(matches, image_inds[rows], gt_image_inds[name])
                for key, index in _AP_INDICES.items():
                    metrics[key][name] = ClassAP(
                        float(aps[index].mean()), num_instances, replicates[index].mean(axis=0)
                    )
        return metrics
