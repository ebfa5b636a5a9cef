"""The trainable feature extractors of a `StepAdapter`."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.models.layers.backbone_features import BackboneFeatures
from mmcis.models.layers.resnet_stages import copy_stages, forward_stages
from mmcis.registry import MODELS
from mmcis.utils.errors import InputError

NUM_NORM_GROUPS = 4


@MODELS.register_module()
class BackboneCopy(nn.Module):
    """A trainable copy of a ResNet from layer2 on, which makes the adapter an independent model."""

    def __init__(self, *, base: BaseIncrementalDetector) -> None:
        super().__init__()
        self.backbone, self.norm_eval = copy_stages(base.backbone), base.backbone.norm_eval

    def train(self, mode: bool = True) -> 'BackboneCopy':
        return super().train(mode and not self.norm_eval)

    def forward(self, features: BackboneFeatures) -> Sequence[Tensor]:
        return forward_stages(self.backbone, features.trunk)


@MODELS.register_module()
class SideNetwork(nn.Module):
    """A thin network beside the backbone, which adds a correction to the output of each stage but the first.

    Args:
        width: the channels beside the second stage. They double with each stage. With 0 there are no blocks,
            and the frozen features pass unchanged.
    """

    def __init__(self, *, base: BaseIncrementalDetector, width: int) -> None:
        super().__init__()
        if type(width) is not int or width < 0 or width % NUM_NORM_GROUPS:
            raise InputError(
                f'`extractor.width` must be 0 or a multiple of {NUM_NORM_GROUPS}, not {width!r}.'
            )
        self.blocks, in_channels = nn.ModuleList(), base.stage_shapes[0].channels
        for previous, stage in pairwise(base.stage_shapes if width else ()):
            self.blocks.append(SideBlock(in_channels, stage.channels, width, stage.stride // previous.stride))
            in_channels, width = width, 2 * width

    def forward(self, features: BackboneFeatures) -> Sequence[Tensor]:
        if not self.blocks:
            return features.stages
        hidden, *stages = features.stages
        outputs = [hidden]
        for block, stage in zip(self.blocks, stages, strict=True):
            hidden, correction = block(hidden, stage)
            outputs.append(stage + correction)
        return outputs


class SideBlock(nn.Module):
    def __init__(self, in_channels: int, stage_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.downsample_conv = nn.Conv2d(in_channels, width, 3, stride, padding=1, bias=False)
        self.lateral_conv = nn.Conv2d(stage_channels, width, 1, bias=False)
        self.norm = nn.GroupNorm(NUM_NORM_GROUPS, width)
        self.block = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False), nn.GroupNorm(NUM_NORM_GROUPS, width)
        )
        # Zero at first, so that the copied neck and heads start on the features that they were trained on.
        self.correction = nn.Conv2d(width, stage_channels, 1, bias=False)
        nn.init.zeros_(self.correction.weight)

    def forward(self, hidden: Tensor, stage: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next block's input, and the correction to `stage`."""
        hidden = self.norm(self.downsample_conv(hidden) + self.lateral_conv(stage)).relu()
        hidden = (hidden + self.block(hidden)).relu()
        return hidden, self.correction(hidden)
