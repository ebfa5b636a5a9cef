"""The convolutions of a `DenseAdapter`: a neck with per-cell predictions, and a mask head."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmcv.cnn import ConvModule
from mmengine.model import normal_init
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou

from mmcis.models.adapters.feature_source import STRIDES, ImageFeatures
from mmcis.models.adapters.resampling import crop_own_maps, crop_shared_map, resize_map
from mmcis.models.layers.tensor_ops import get_constant

NUM_GROUPS = 8
TOKEN_DROPOUT = 0.1
#: The linear classifier on the tokens has many inputs, so at full gain it would outpace the convolutions.
TOKEN_LOGIT_GAIN = 0.2
INITIAL_CLASS_LOGIT, INITIAL_LOG_DISTANCE, MAX_LOG_DISTANCE = -4.0, 1.5, 6.0
#: A mask covers its box enlarged by this factor and this many pixels, so that a tight box does not clip it.
ROI_CONTEXT, ROI_MARGIN = 1.3, 2.0
ROI_SIZE = 16
MASK_SIZE = 2 * ROI_SIZE


def build_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, *, dilation: int = 1, with_relu: bool = True
) -> nn.Module:
    block = ConvModule(
        in_channels,
        out_channels,
        kernel_size,
        padding=dilation * (kernel_size // 2),
        dilation=dilation,
        norm_cfg={'type': 'GN', 'num_groups': NUM_GROUPS},
        act_cfg={'type': 'ReLU'} if with_relu else None,
    )
    # Under a normalization, the weights' norm sets the effective learning rate. mmcv's is 2.4 times torch's.
    block.conv.reset_parameters()
    return block


class DenseOutputs(NamedTuple):
    """Predictions for every cell of one image's grid, in the pixels of the detector's input."""

    class_logits: Tensor  #: (classes, rows, columns)
    bboxes: Tensor  #: (cells, 4), the box of the object that the cell belongs to
    quality_logits: Tensor  #: (cells,)
    mask_features: Tensor  #: (1, channels, rows, columns)
    points: Tensor  #: (cells, 2), the cells' centers
    cell_size: Tensor  #: width and height


class DenseNetwork(nn.Module):
    """Fuses the frozen features into one map at stride 8, and predicts at each of its cells.

    Args:
        stage_shapes: the channels and the stride of each backbone map. Any of `STRIDES` may be missing.
        token_channels: 0 without an encoder.
    """

    def __init__(
        self, stage_shapes: Sequence[tuple[int, int]], token_channels: int, num_classes: int, channels: int
    ) -> None:
        super().__init__()
        wide = 2 * channels
        self.level_channels = {8: channels, 16: wide, 32: wide}
        self.strides = [stride for _, stride in stage_shapes]
        self.lateral_convs = nn.ModuleList(
            build_conv(stage_channels, self.level_channels[stride], 1, with_relu=False)
            for stage_channels, stride in stage_shapes
        )
        if token_channels:
            self.token_conv = build_conv(token_channels, wide, 1, with_relu=False)
            self.token_cls = _build_prediction_conv(token_channels, num_classes, 1)
        self.coarse_block = nn.Sequential(
            build_conv(wide, wide), build_conv(wide, wide, dilation=2, with_relu=False)
        )
        self.middle_block = build_conv(wide, wide)
        self.reduce_conv = build_conv(wide, channels, 1, with_relu=False)
        self.fine_block = build_conv(channels, channels)
        self.reg_block = build_conv(channels, channels)
        self.conv_cls = _build_prediction_conv(channels, num_classes, 3, INITIAL_CLASS_LOGIT)
        self.conv_reg = _build_prediction_conv(channels, 5, 3)
        self.mask_conv = nn.Conv2d(channels, channels // 2, 1)

    def forward(self, features: ImageFeatures, size: tuple[int, int]) -> DenseOutputs:
        """`size` is that of the image at which the network runs: multiples of 32 near `features.image`'s."""
        grids = {stride: (size[0] // stride, size[1] // stride) for stride in STRIDES}
        levels = {
            stride: features.image.new_zeros(1, self.level_channels[stride], *grid)
            for stride, grid in grids.items()
            if stride not in self.strides
        }
        for stride, conv, feature_map in zip(self.strides, self.lateral_convs, features.maps, strict=True):
            levels[stride] = resize_map(conv(feature_map), grids[stride])
        middle, tokens = levels[16], features.tokens
        if tokens is not None:
            tokens = functional.dropout2d(tokens, TOKEN_DROPOUT, self.training)
            middle = middle + resize_map(self.token_conv(tokens), grids[16])
        coarse = levels[32] + functional.avg_pool2d(middle, 2)
        middle = middle + resize_map(coarse + self.coarse_block(coarse), grids[16])
        middle = middle + self.middle_block(middle)
        fine = self.fine_block(levels[8] + resize_map(self.reduce_conv(middle), grids[8]))

        class_logits = self.conv_cls(fine)
        if tokens is not None:
            class_logits = class_logits + TOKEN_LOGIT_GAIN * resize_map(self.token_cls(tokens), grids[8])
        reg_features = self.reg_block(fine)
        regression = self.conv_reg(reg_features)[0].flatten(1).T.float()
        (rows, columns), (height, width) = grids[8], features.extent
        cell_size = get_constant((width / columns, height / rows), fine.device)
        ys, xs = (torch.arange(count, device=fine.device) + 0.5 for count in (rows, columns))
        points = torch.cartesian_prod(ys, xs).view(-1, 2).flip(1) * cell_size
        distances = (regression[:, :4] + INITIAL_LOG_DISTANCE).clamp(max=MAX_LOG_DISTANCE).expm1()
        top_left, bottom_right = points - distances[:, :2] * cell_size, points + distances[:, 2:] * cell_size
        bboxes = torch.cat([top_left, bottom_right.maximum(top_left + 1)], 1)
        mask_features = self.mask_conv(fine + reg_features)
        return DenseOutputs(
            class_logits[0].float(), bboxes, regression[:, 4], mask_features, points, cell_size
        )


class MaskOutputs(NamedTuple):
    logits: Tensor  #: (n, `MASK_SIZE`, `MASK_SIZE`)
    rois: Tensor  #: (n, 4), the region that each mask covers
    #: The same regions, as fractions of the extent.
    relative_rois: Tensor
    #: (n, rows, columns), the IoU of each cell's box with the instance's.
    affinities: Tensor


class DenseMaskHead(nn.Module):
    """Predicts a mask around each box from the dense outputs, and refines it with the image's pixels."""

    def __init__(self, num_classes: int, channels: int) -> None:
        super().__init__()
        self.first_conv = build_conv(channels + 4, channels)
        self.class_embeddings = nn.Parameter(torch.zeros(num_classes, channels))
        self.convs = nn.Sequential(
            build_conv(channels, channels, dilation=2),
            build_conv(channels, channels),
            nn.Conv2d(channels, 9, 1),
        )
        self.refinement = nn.Sequential(
            nn.Conv2d(12, 16, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(16, 1, 3, padding=1)
        )

    def forward(
        self, features: ImageFeatures, outputs: DenseOutputs, bboxes: Tensor, labels: Tensor
    ) -> MaskOutputs:
        centers, sizes = (bboxes[:, :2] + bboxes[:, 2:]) / 2, bboxes[:, 2:] - bboxes[:, :2]
        half_sizes = sizes * ROI_CONTEXT / 2 + ROI_MARGIN
        rois = torch.cat([centers - half_sizes, centers + half_sizes], 1)
        relative_rois = rois / get_constant(features.extent[::-1] * 2, rois.device)
        class_logits = outputs.class_logits.index_select(0, labels)
        # The cells of one instance predict the same box, which separates it from its neighbors.
        affinities = box_iou(bboxes, outputs.bboxes.detach()).view_as(class_logits)
        coords = torch.linspace(-1, 1, ROI_SIZE, device=rois.device).expand(len(rois), 1, ROI_SIZE, ROI_SIZE)
        inputs = [
            crop_shared_map(outputs.mask_features, relative_rois, ROI_SIZE),
            crop_own_maps(class_logits, relative_rois, ROI_SIZE) / 4,
            crop_own_maps(affinities, relative_rois, ROI_SIZE) * 2,
            coords,
            coords.mT,
        ]
        hidden = self.first_conv(torch.cat(inputs, 1).contiguous(memory_format=torch.channels_last))
        hidden = self.convs(hidden + self.class_embeddings.index_select(0, labels)[..., None, None])
        hidden = resize_map(hidden, (MASK_SIZE, MASK_SIZE))
        details = [hidden, crop_shared_map(features.image, relative_rois, MASK_SIZE)]
        correction = self.refinement(torch.cat(details, 1).contiguous(memory_format=torch.channels_last))
        return MaskOutputs((hidden[:, 0] + correction[:, 0]).float(), rois, relative_rois, affinities)


def _build_prediction_conv(
    in_channels: int, out_channels: int, kernel_size: int, bias: float = 0
) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    normal_init(conv, std=0.001, bias=bias)
    return conv
