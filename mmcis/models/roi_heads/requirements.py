"""Rejects the mmdet options that the batched Mask R-CNN does not implement, rather than ignoring them."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmdet.models import FCNMaskHead, RPNHead, SingleRoIExtractor, StandardRoIHead
from mmdet.models.losses import CrossEntropyLoss, L1Loss, SmoothL1Loss
from mmdet.models.task_modules import DeltaXYWHBBoxCoder, MaxIoUAssigner, RandomSampler
from torch import nn

from mmcis.models.layers.resnet_stages import is_resnet
from mmcis.utils.errors import InputError


def check_backbone(backbone: nn.Module) -> None:
    if not is_resnet(backbone):
        raise InputError(
            f"mmcis cannot branch a {type(backbone).__name__} backbone. It works with mmdet's ResNet "
            'family: ResNet, ResNetV1d, ResNeXt, Res2Net and ResNeSt.'
        )


def check_heads(rpn_head: nn.Module, roi_head: nn.Module) -> None:
    for is_met, requirement in _iter_requirements(rpn_head, roi_head):
        if not is_met:
            raise InputError(f"mmcis's Mask R-CNN needs {requirement}, as in mmdet's `mask_rcnn` configs.")


def _iter_requirements(rpn_head: Any, roi_head: Any) -> Iterator[tuple[bool, str]]:
    yield type(rpn_head) is RPNHead, 'an `RPNHead`'
    yield type(rpn_head.loss_cls) is CrossEntropyLoss and rpn_head.use_sigmoid_cls, 'a sigmoid RPN loss'
    yield type(roi_head) is StandardRoIHead, 'a `StandardRoIHead`'
    yield roi_head.with_bbox and roi_head.with_mask, 'a box head and a mask head'
    bbox_head, mask_head = roi_head.bbox_head, roi_head.mask_head
    yield type(mask_head) is FCNMaskHead, 'an `FCNMaskHead`'
    yield not bbox_head.custom_cls_channels, 'a softmax over the classes and the background'
    yield isinstance(bbox_head.fc_cls, nn.Linear) and bbox_head.with_reg, 'linear box predictors'
    for head in (rpn_head, bbox_head):
        coder = head.bbox_coder
        yield type(coder) is DeltaXYWHBBoxCoder, 'a `DeltaXYWHBBoxCoder`'
        yield coder.clip_border and not coder.add_ctr_clamp, "the box coder's default clipping"
        yield isinstance(head.loss_bbox, L1Loss | SmoothL1Loss), 'an L1 or smooth L1 box loss'
        yield not head.reg_decoded_bbox, 'a box loss on the deltas'
    for extractor in (roi_head.bbox_roi_extractor, roi_head.mask_roi_extractor):
        yield type(extractor) is SingleRoIExtractor, 'a `SingleRoIExtractor`'
        layer = extractor.roi_layers[0]
        yield type(layer).__name__ == 'RoIAlign' and layer.aligned and layer.pool_mode == 'avg', '`RoIAlign`'
        yield layer.output_size[0] == layer.output_size[1], 'square RoI features'
    yield roi_head.test_cfg.get('mask_thr_binary', -1) > 0, 'a positive `mask_thr_binary`'
    for cfg in (rpn_head.test_cfg, roi_head.test_cfg):
        yield cfg.get('nms', {}).get('type', 'nms') == 'nms', 'plain NMS'
    if rpn_head.train_cfg:
        yield from _iter_training_requirements(rpn_head.train_cfg, rpn_head.assigner, rpn_head.sampler)
    if roi_head.train_cfg:
        yield from _iter_training_requirements(
            roi_head.train_cfg, roi_head.bbox_assigner, roi_head.bbox_sampler
        )


def _iter_training_requirements(
    cfg: Mapping[str, Any], assigner: Any, sampler: Any
) -> Iterator[tuple[bool, str]]:
    yield type(assigner) is MaxIoUAssigner, 'a `MaxIoUAssigner`'
    yield isinstance(assigner.neg_iou_thr, float), 'one number as `neg_iou_thr`'
    yield assigner.ignore_iof_thr <= 0, '`ignore_iof_thr=-1`, since it always ignores crowds'
    yield type(sampler) is RandomSampler and sampler.neg_pos_ub < 0, 'a `RandomSampler` with `neg_pos_ub=-1`'
    yield cfg.get('pos_weight', -1) <= 0, '`pos_weight=-1`'
