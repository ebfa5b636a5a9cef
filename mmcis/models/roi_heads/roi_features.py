"""The inputs of the box head and the mask head: pooled features, after res5 in a C4 model."""

from collections.abc import Sequence
from functools import cached_property

from mmdet.models import SingleRoIExtractor, StandardRoIHead
from mmdet.models.backbones.resnet import Bottleneck
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from mmcis.models.layers.norm_folding import forward_blocks, forward_conv_norm, get_frozen_affine
from mmcis.models.layers.roi_align import RoIAlignWeights, compute_roi_align_weights, flatten_feats

#: On a CPU, res5 is faster on this many RoIs at a time, because the next chunk reuses their memory.
CPU_CHUNK_SIZE = 64


class _Projection:
    """A 1 x 1 convolution and its norm. Pooling is linear, so the convolution runs once on the whole map."""

    def __init__(self, flat_feats: Tensor, conv: nn.Conv2d, norm: nn.Module) -> None:
        self.norm, self.affine = norm, get_frozen_affine(norm)
        weight = conv.weight * self.affine[0] if self.affine else conv.weight
        self.flat_feats = functional.linear(flat_feats, weight.flatten(1)).float()

    def pool(self, weights: RoIAlignWeights, with_relu: bool) -> Tensor:
        if self.affine is None:
            outputs = self.norm(weights.pool(self.flat_feats))
            return outputs.relu_() if with_relu else outputs
        # Bins outside the map get the shift too. An in-place op on a view would make autograd copy.
        bins = weights.sum_bins(self.flat_feats).add_(self.affine[1])
        return weights.unflatten_bins(bins.relu_() if with_relu else bins)


class RoIFeatures:
    """Extracts RoI features from a batch's feature maps as `head` would, sharing work between calls."""

    def __init__(self, head: StandardRoIHead, feats: Sequence[Tensor]) -> None:
        self.head = head
        self.feats = feats[: max(head.bbox_roi_extractor.num_inputs, head.mask_roi_extractor.num_inputs)]

    def split_rois(self, rois: Tensor) -> Sequence[Tensor]:
        if not (rois.is_cpu and self.head.with_shared_head):
            return [rois]
        uses_batch_stats = any(
            isinstance(layer, _BatchNorm) and layer.training for layer in self.head.modules()
        )
        return [rois] if uses_batch_stats else rois.split(CPU_CHUNK_SIZE)

    def extract_bbox_feats(self, rois: Tensor) -> Tensor:
        return self._extract(self.head.bbox_roi_extractor, rois)

    def extract_mask_feats(self, rois: Tensor) -> Tensor:
        return self._extract(self.head.mask_roi_extractor, rois)

    def _extract(self, extractor: SingleRoIExtractor, rois: Tensor) -> Tensor:
        feats = self.feats[: extractor.num_inputs]
        if self._res5 is None:
            pooled = compute_roi_align_weights(extractor, feats, rois).pool(self._flat_feats)
            return self.head.shared_head(pooled) if self.head.with_shared_head else pooled
        block = self._res5[0]
        # A strided 1 x 1 convolution reads only every other bin, so only those are pooled.
        conv1_stride, shortcut_stride = block.conv1.stride[0], block.downsample[0].stride[0]
        weights = {
            stride: compute_roi_align_weights(extractor, feats, rois, stride)
            for stride in {conv1_stride, shortcut_stride}
        }
        conv1, shortcut = self._projections
        outputs = conv1.pool(weights[conv1_stride], with_relu=True)
        outputs = forward_conv_norm(block.conv2, block.norm2, outputs).relu_()
        identity = shortcut.pool(weights[shortcut_stride], with_relu=False)
        outputs = forward_conv_norm(block.conv3, block.norm3, outputs).add_(identity).relu_()
        return forward_blocks(self._res5[1:], outputs)

    @cached_property
    def _flat_feats(self) -> Tensor:
        return flatten_feats(self.feats)

    @cached_property
    def _res5(self) -> list[Bottleneck] | None:
        """The shared head's blocks, if the first is a bottleneck with two 1 x 1 input convolutions."""
        blocks = getattr(getattr(self.head, 'shared_head', None), 'layer4', None)
        return list(blocks) if blocks is not None and type(blocks[0]) is Bottleneck else None

    @cached_property
    def _projections(self) -> list[_Projection]:
        assert self._res5 is not None
        block = self._res5[0]
        return [
            _Projection(self._flat_feats, *layers)
            for layers in ((block.conv1, block.norm1), block.downsample)
        ]
