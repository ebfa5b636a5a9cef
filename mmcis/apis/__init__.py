"""The Python API: predict with a model, or extend, edit or export it."""

from mmcis.apis.extend import extend, extension_config
from mmcis.apis.inferencer import Inferencer
from mmcis.checkpoints.editing import edit_classes
from mmcis.checkpoints.export import export_to_mmdet
from mmcis.checkpoints.merging import merge_checkpoints

__all__ = ['Inferencer', 'edit_classes', 'export_to_mmdet', 'extend', 'extension_config', 'merge_checkpoints']
