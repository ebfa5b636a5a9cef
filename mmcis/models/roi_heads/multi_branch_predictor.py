"""The detections of one RPN and RoI head, on the features of all the branches that share them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models import RPNHead, StandardRoIHead
from mmdet.structures import SampleList
from torch import Tensor

from mmcis.models.dense_heads.rpn_outputs import RPNOutputs
from mmcis.models.layers.mask_paste import paste_masks
from mmcis.models.layers.tensor_ops import cat_tensors, get_constant
from mmcis.models.roi_heads.roi_features import CPU_CHUNK_SIZE, RoIFeatures
from mmcis.models.roi_heads.roi_outputs import RoIOutputs, select_by_label
from mmcis.models.task_modules.box_ops import convert_to_rois, decode_bboxes, select_with_nms
from mmcis.models.task_modules.candidates import Candidates, rescale_bboxes
from mmcis.models.task_modules.gt_batch import get_image_sizes

#: Masks are computed for this many detections at a time, which bounds memory at any detection limit.
MASK_CHUNK_SIZE = 128


class MultiBranchPredictor:
    """Runs the heads once on a batch of views. A view is one image's features from one branch.

    Args:
        branch_feats: each branch's feature maps of the images.
        class_to_branch: for each class of the head, the index of the branch that detects it. By default the
            first branch detects all.
    """

    def __init__(
        self,
        branch_feats: Sequence[Sequence[Tensor]],
        rpn_head: RPNHead,
        roi_head: StandardRoIHead,
        class_to_branch: tuple[int, ...] = (0,),
    ) -> None:
        self.num_branches, self.num_images = len(branch_feats), len(branch_feats[0][0])
        self.feats = [cat_tensors(levels) for levels in zip(*branch_feats, strict=True)]
        self.rpn_head, self.roi_head, self.roi_features = (
            rpn_head,
            roi_head,
            RoIFeatures(roi_head, self.feats),
        )
        self.class_to_branch = get_constant(class_to_branch, self.feats[0].device)

    def detect(self, samples: SampleList, cfg: Mapping[str, Any], rescale: bool) -> list[Candidates]:
        """Return each image's candidates, labeled by the head's outputs."""
        view_sizes = self._get_view_sizes(samples)
        rois = self._get_rois(view_sizes)
        # res5 over all RoIs would take gigabytes.
        chunk_size = (CPU_CHUNK_SIZE if rois.is_cpu else 1024) if self.roi_head.with_shared_head else 4096
        chunks = [self._classify_rois(chunk, cfg['score_thr']) for chunk in rois.split(chunk_size)]
        rois, deltas, scores, labels = (torch.cat(field) for field in zip(*chunks, strict=True))
        view_inds = rois[:, 0].long()
        coder = self.roi_head.bbox_head.bbox_coder
        rois[:, 1:] = decode_bboxes(coder, rois[:, 1:], deltas, view_sizes[view_inds, 0])
        # Class-agnostic NMS also separates the branches, so that a new one never suppresses an old one.
        groups = view_inds // self.num_images if cfg['nms'].get('class_agnostic') else labels
        results = []
        for image_index, sample in enumerate(samples):
            keep = (view_inds % self.num_images == image_index).nonzero()[:, 0]
            keep = keep[select_with_nms(rois[keep, 1:], scores[keep], groups[keep], cfg)]
            bboxes = rescale_bboxes(rois[keep, 1:], sample, rescale)
            write_masks = partial(self._write_masks, rois[keep], labels[keep], bboxes, cfg['mask_thr_binary'])
            results.append(Candidates(bboxes, scores[keep], labels[keep], write_masks))
        return results

    def forward_tensors(self, samples: SampleList) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return each branch's class logits, box deltas and mask logits, as mmdet does in `mode='tensor'`."""
        rois = self._get_rois(self._get_view_sizes(samples))
        results = []
        for branch_index in range(self.num_branches):
            outputs = RoIOutputs(self.roi_features, rois[rois[:, 0] // self.num_images == branch_index])
            # mmdet computes masks for the first 100 RoIs.
            mask_logits = outputs.compute_mask_logits(
                torch.arange(len(outputs.rois), device=rois.device)[:100]
            )
            results.append((outputs.logits, outputs.deltas.flatten(1), mask_logits))
        return results

    def _get_view_sizes(self, samples: SampleList) -> Tensor:
        return get_image_sizes(samples, 'img_shape', self.feats[0].device).repeat(self.num_branches, 1, 1)

    def _get_rois(self, view_sizes: Tensor) -> Tensor:
        rpn_outputs = RPNOutputs(self.rpn_head, self.feats)
        return convert_to_rois(rpn_outputs.get_proposals(view_sizes, self.rpn_head.test_cfg))

    def _classify_rois(self, rois: Tensor, score_thr: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the RoI, deltas, score and label of each pair of a RoI and a likely class of its branch.

        Other branches' classes are dropped before NMS, where they would displace this branch's.
        """
        outputs = RoIOutputs(self.roi_features, rois)
        scores = outputs.logits.softmax(1)[:, :-1]
        branch_mask = rois[:, :1] // self.num_images == self.class_to_branch
        roi_inds, labels = ((scores > score_thr) & branch_mask).nonzero().unbind(1)
        deltas = outputs.deltas[roi_inds, labels.clamp(max=outputs.deltas.shape[1] - 1)]
        return rois[roi_inds], deltas, scores[roi_inds, labels], labels

    def _write_masks(
        self,
        rois: Tensor,
        labels: Tensor,
        bboxes: Tensor,
        threshold: float,
        indices: Tensor,
        out: Sequence[Tensor],
    ) -> None:
        for start in range(0, len(indices), MASK_CHUNK_SIZE):
            rows = slice(start, start + MASK_CHUNK_SIZE)
            chunk = indices[rows]
            logits = self.roi_head.mask_head(self.roi_features.extract_mask_feats(rois[chunk]))
            roi_masks = select_by_label(logits, labels[chunk]).float().sigmoid()
            paste_masks(roi_masks, bboxes[chunk], threshold, out[rows])
