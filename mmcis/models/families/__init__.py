"""All that code outside `models` knows about the architectures."""

from mmcis.models.families.base import (
    INIT_KEYS,
    LABEL_KEYS,
    ModelFamily,
    find_importers,
    get_base_family,
    get_base_type,
    get_family,
)
from mmcis.models.families.mask_rcnn import MaskRCNNFamily
from mmcis.models.families.retain import RetainFamily
from mmcis.models.families.stock import SUPPORTED_MODELS, StockFamily
from mmcis.models.families.yolact import YOLACTFamily

__all__ = [
    'INIT_KEYS',
    'LABEL_KEYS',
    'SUPPORTED_MODELS',
    'MaskRCNNFamily',
    'ModelFamily',
    'RetainFamily',
    'StockFamily',
    'YOLACTFamily',
    'find_importers',
    'get_base_family',
    'get_base_type',
    'get_family',
]
