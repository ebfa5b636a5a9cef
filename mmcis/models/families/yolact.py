from collections.abc import Mapping
from typing import Any

from mmcis.models.families.base import ModelFamily
from mmcis.registry import MODEL_FAMILIES


@MODEL_FAMILIES.register_module('IncrementalYOLACT')
class YOLACTFamily(ModelFamily):
    name = 'yolact'
    display_name = 'a YOLACT'
    methods = ('multi_teacher', 'retain', 'finetune')
    mmdet_type = 'YOLACT'
    predictor_name = 'heads'
    setting_keys = {
        'train_cfg': ('assigner', 'sampler', 'allowed_border', 'pos_weight', 'neg_pos_ratio', 'debug'),
        'test_cfg': (
            'nms_pre',
            'min_bbox_size',
            'score_thr',
            'iou_thr',
            'top_k',
            'max_per_img',
            'mask_thr',
            'mask_thr_binary',
        ),
    }

    def get_class_heads(self, model_cfg: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [model_cfg['bbox_head'], model_cfg['mask_head']]
