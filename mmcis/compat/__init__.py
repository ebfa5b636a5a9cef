"""Bridges from the OpenMMLab stack to today's Python and torch: mmcis's only process-wide changes."""

from mmengine.config.utils import MODULE2PACKAGE

from mmcis.compat.mmcv_ops import install_op_fallbacks
from mmcis.compat.new_python import restore_find_loader


def install() -> None:
    MODULE2PACKAGE['mmcis'] = 'mmcis'
    restore_find_loader()
    install_op_fallbacks()
