"""The interface between `RetainDetector` and a step's adapter."""

from abc import ABC, abstractmethod

from mmdet.structures import SampleList
from torch import Tensor, nn

from mmcis.models.adapters.feature_source import FeatureSource
from mmcis.models.task_modules.candidates import Candidates
from mmcis.models.task_modules.gt_batch import GroundTruthBatch


class BaseAdapter(nn.Module, ABC):
    """Detects one step's classes from the features of a frozen backbone. Its labels are its own outputs.

    It is built with the arguments `base`, the frozen detector, and `num_classes`.
    It keeps no reference to `base`.
    """

    @abstractmethod
    def loss(self, source: FeatureSource, gt: GroundTruthBatch) -> dict[str, Tensor]: ...

    @abstractmethod
    def detect(self, source: FeatureSource, samples: SampleList, rescale: bool) -> list[Candidates]:
        """Return each image's candidates."""

    @abstractmethod
    def forward_tensors(self, source: FeatureSource, samples: SampleList) -> tuple[Tensor, ...]:
        """Return the raw outputs, for `mode='tensor'`."""
