"""Detectors, adapters and losses. Importing this package registers them."""

from mmcis.models import families, losses
from mmcis.models.adapters.dense_adapter import DenseAdapter
from mmcis.models.adapters.encoder import DINOv2Encoder
from mmcis.models.adapters.extractors import BackboneCopy, SideNetwork
from mmcis.models.adapters.step_adapter import StepAdapter
from mmcis.models.detectors.mask_rcnn import IncrementalMaskRCNN
from mmcis.models.detectors.retain import RetainDetector
from mmcis.models.detectors.stock import StockDetector
from mmcis.models.detectors.yolact import IncrementalYOLACT

__all__ = [
    'BackboneCopy',
    'DINOv2Encoder',
    'DenseAdapter',
    'IncrementalMaskRCNN',
    'IncrementalYOLACT',
    'RetainDetector',
    'SideNetwork',
    'StepAdapter',
    'StockDetector',
    'families',
    'losses',
]
