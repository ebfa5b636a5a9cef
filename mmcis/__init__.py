"""Class-incremental instance segmentation for MMDetection.

Importing this package is quick and loads no torch. Import it before mmdet: it makes mmdet work on
mmcv-lite, and lets configs inherit from `mmcis::`.
"""

from mmcis import compat

__version__ = '0.1.0'

compat.install()
