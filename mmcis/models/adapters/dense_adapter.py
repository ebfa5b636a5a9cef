"""A small one-stage detector on frozen features, the same for every base detector."""

import math
from typing import Any

import torch
from mmdet.structures import SampleList
from mmengine.config import ConfigDict
from torch import Tensor
from torch.nn import functional
from torchvision.ops import batched_nms, box_iou

from mmcis.models.adapters import dense_loss
from mmcis.models.adapters.base import BaseAdapter
from mmcis.models.adapters.class_statistics import ClassStatistics, pool_descriptors
from mmcis.models.adapters.dense_network import (
    MASK_SIZE,
    DenseMaskHead,
    DenseNetwork,
    DenseOutputs,
    MaskOutputs,
)
from mmcis.models.adapters.feature_source import (
    MAX_SCALE,
    STRIDES,
    FeatureRequest,
    FeatureSource,
    ImageFeatures,
    round_size,
)
from mmcis.models.adapters.resampling import crop_own_maps, get_crop_weights
from mmcis.models.adapters.rescoring import MIN_CONTESTED_SCORE, calibrate_scores, suppress_fragments
from mmcis.models.layers.mask_paste import paste_masks
from mmcis.models.task_modules.candidates import Candidates, get_output_shape, rescale_bboxes
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.registry import MODELS
from mmcis.structures.label_map import UNMAPPED
from mmcis.utils.errors import InputError

#: The natural logarithms of the largest zoom and stretch of the cached features in training.
MAX_LOG_ZOOM, MAX_LOG_STRETCH = 0.3, 0.1
#: Cells below this score propose no box.
MIN_CELL_SCORE = 0.02
#: A kept box is the weighted mean of the cells' boxes that overlap it by more than this.
VOTE_IOU_THR = 0.6


@MODELS.register_module()
class DenseAdapter(BaseAdapter):
    """Segments its classes per cell, and groups the cells into instances by the boxes that they predict.

    Args:
        scale: the adapter's resolution, relative to the detector's input.
        use_encoder: whether it reads the tokens of `encoder`.
        encoder_scale: overrides the encoder's `scale`, at the cost of another pass. A merge may need it.
        channels: at stride 8. The coarser levels have twice as many, and the mask head half.
        num_views: the number of fixed augmentations of each training image, including the image itself.
    """

    def __init__(
        self,
        *,
        base: Any,
        num_classes: int,
        encoder: Any = None,
        scale: float = 1.0,
        use_encoder: bool = False,
        encoder_scale: float | None = None,
        channels: int = 64,
        num_views: int = 1,
    ) -> None:
        super().__init__()
        for value in (scale, 1 if encoder_scale is None else encoder_scale):
            if type(value) not in (int, float) or not 0 < value <= MAX_SCALE:
                raise InputError(f"An adapter's scale must be above 0 and at most {MAX_SCALE}, not {value}.")
        if use_encoder and encoder is None:
            raise InputError('An adapter has use_encoder=True, but the model has no encoder.')
        # Of several stages at one stride, the last is the deepest.
        indices = {shape.stride: index for index, shape in enumerate(base.stage_shapes)}
        stages = tuple((indices[stride], stride) for stride in STRIDES if stride in indices)
        if not stages:
            raise InputError(
                f'The backbone has strides {list(indices)}, but an adapter needs one of {STRIDES}.'
            )
        stage_shapes = [base.stage_shapes[index] for index, _ in stages]
        self.request, self.num_views = FeatureRequest(stages, scale, use_encoder, encoder_scale), num_views
        self.network = DenseNetwork(
            stage_shapes, encoder.out_channels if use_encoder else 0, num_classes, channels
        )
        self.mask_head = DenseMaskHead(num_classes, channels // 2)
        self.statistics = ClassStatistics(
            num_classes, encoder.embed_dim if use_encoder else stage_shapes[-1][0]
        )
        self.test_cfg = ConfigDict(score_thr=0.01, nms_pre=1000, iou_thr=0.5, max_per_img=100)

    def loss(self, source: FeatureSource, gt: GroundTruthBatch) -> dict[str, Tensor]:
        losses = [self._compute_image_losses(source, gt, index) for index in range(len(gt.samples))]
        return {name: torch.stack([image[name] for image in losses]).mean() for name in losses[0]}

    def _compute_image_losses(
        self, source: FeatureSource, gt: GroundTruthBatch, index: int
    ) -> dict[str, Tensor]:
        features = source.get_view(index, int(torch.randint(self.num_views, ())), self.request)
        zoom_draw, stretch_draw = (2 * torch.rand(2) - 1).tolist()
        zoom, stretch = math.exp(zoom_draw * MAX_LOG_ZOOM), math.exp(stretch_draw * MAX_LOG_STRETCH)
        outputs = self.network(features, round_size(_get_size(features), zoom * stretch, zoom / stretch))
        targets = dense_loss.build_targets(gt, index, outputs, features.extent)
        losses = dense_loss.compute_class_losses(outputs, targets)
        losses |= dense_loss.compute_bbox_losses(outputs, targets)
        if not len(targets.labels):
            # Distributed training needs a gradient for every parameter.
            masks = self.mask_head(
                features, outputs, outputs.bboxes[:1].detach(), targets.labels.new_zeros(1)
            )
            return losses | {'loss_mask': masks.logits.sum() * 0}

        descriptor_map = self._get_descriptor_map(features)
        coverage = targets.coverage.unflatten(1, outputs.class_logits.shape[1:])
        weights = functional.adaptive_avg_pool2d(coverage, (descriptor_map.shape[2], descriptor_map.shape[3]))
        self.statistics.update(pool_descriptors(descriptor_map, weights), targets.labels)

        bboxes, object_inds = dense_loss.sample_mask_bboxes(outputs, targets)
        masks = self.mask_head(features, outputs, bboxes, targets.labels[object_inds])
        rois = functional.pad(masks.rois, (1, 0), value=index)
        mask_targets = gt.crop_masks(rois, targets.gt_inds[object_inds], (MASK_SIZE, MASK_SIZE))
        mask_loss = functional.binary_cross_entropy_with_logits(masks.logits, mask_targets)
        return losses | {'loss_mask': dense_loss.MASK_LOSS_WEIGHT * mask_loss}

    def detect(self, source: FeatureSource, samples: SampleList, rescale: bool) -> list[Candidates]:
        return [self._detect_image(source, samples, index, rescale) for index in range(len(samples))]

    def forward_tensors(self, source: FeatureSource, samples: SampleList) -> tuple[Tensor, ...]:
        """Return the class logits, the boxes and the quality logits of each image in turn."""
        images = [source.get_image_features(index, self.request) for index in range(len(samples))]
        return tuple(tensor for image in images for tensor in self.network(image, _get_size(image))[:3])

    def _detect_image(
        self, source: FeatureSource, samples: SampleList, index: int, rescale: bool
    ) -> Candidates:
        features, sample = source.get_image_features(index, self.request), samples[index]
        outputs = self.network(features, _get_size(features))
        bboxes, scores, labels = self._select_bboxes(outputs)
        bboxes = bboxes.clamp(min=0).minimum(bboxes.new_tensor(sample.img_shape[1::-1]).repeat(2))
        if not len(bboxes):
            return Candidates(bboxes, scores, labels, lambda indices, out: None)
        masks = self.mask_head(features, outputs, bboxes, labels)
        probabilities, rois = masks.logits.sigmoid(), rescale_bboxes(masks.rois, sample, rescale)
        scores = self._rescore(features, masks, scores, labels)
        # A detection below the threshold may still win an object, so `resolve_conflicts` applies it.
        labels = labels.where(scores > min(self.test_cfg.score_thr, MIN_CONTESTED_SCORE), UNMAPPED)
        # After a `Pad` transform, `img_shape` includes the padding.
        limits = bboxes.new_tensor(get_output_shape(sample, rescale)[::-1]).repeat(2)
        return Candidates(
            rescale_bboxes(bboxes, sample, rescale).minimum(limits),
            scores,
            labels,
            lambda indices, out: paste_masks(probabilities[indices], rois[indices], 0.5, out),
        )

    def _select_bboxes(self, outputs: DenseOutputs) -> tuple[Tensor, Tensor, Tensor]:
        """Return the boxes, the scores and the labels of the cells that survive NMS, after box voting."""
        cell_scores = outputs.class_logits.flatten(1).sigmoid() * outputs.quality_logits.sigmoid()
        num_cells = len(outputs.bboxes)
        # A large object fills thousands of cells. Only local maxima propose, so that it hides no other.
        score_maps = cell_scores.view_as(outputs.class_logits)
        is_peak = (score_maps == functional.max_pool2d(score_maps, 3, stride=1, padding=1)).flatten()
        scores, indices = (cell_scores.flatten() * is_peak).topk(
            min(self.test_cfg.nms_pre, cell_scores.numel())
        )
        scores, indices = scores[scores > MIN_CELL_SCORE], indices[scores > MIN_CELL_SCORE]
        bboxes, labels = outputs.bboxes[indices % num_cells], indices // num_cells
        limit = self.test_cfg.max_per_img
        keep = batched_nms(bboxes, scores, labels, self.test_cfg.iou_thr)[: limit if limit > 0 else None]
        ious = box_iou(bboxes[keep], outputs.bboxes)
        votes = (ious > VOTE_IOU_THR) * ious * cell_scores[labels[keep]].square()
        return votes @ outputs.bboxes / votes.sum(1, keepdim=True), scores[keep], labels[keep]

    def _rescore(self, features: ImageFeatures, masks: MaskOutputs, scores: Tensor, labels: Tensor) -> Tensor:
        """Weigh each cell's score by the evidence of its whole mask."""
        probabilities, rois = masks.logits.sigmoid(), masks.relative_rois
        foreground = (probabilities > 0.5).float()
        affinities = crop_own_maps(masks.affinities, rois, MASK_SIZE)[:, 0]
        agreement = (affinities * foreground).sum((1, 2)) / foreground.sum((1, 2)).clamp(min=1)
        stability = (probabilities > 0.7).sum((1, 2)) / ((probabilities > 0.3).sum((1, 2)) + 1)
        descriptor_map = self._get_descriptor_map(features)
        rows, columns = get_crop_weights(rois, descriptor_map.shape[2:], MASK_SIZE)
        gate = self.statistics(pool_descriptors(descriptor_map, rows.mT @ foreground @ columns), labels)
        scores = scores * agreement * stability * gate
        return calibrate_scores(suppress_fragments(scores, labels, foreground, rois))

    def _get_descriptor_map(self, features: ImageFeatures) -> Tensor:
        """Return the encoder's last layer, or else the backbone's deepest map."""
        if features.tokens is None:
            return features.maps[-1]
        return features.tokens[:, -self.statistics.descriptor_sums.shape[1] :]


def _get_size(features: ImageFeatures) -> tuple[int, int]:
    return features.image.shape[2], features.image.shape[3]
