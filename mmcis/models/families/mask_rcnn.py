from collections.abc import Mapping
from typing import Any

from mmcis.models.families.base import ModelFamily
from mmcis.registry import MODEL_FAMILIES
from mmcis.utils.config_tree import iter_nested_dicts

_PROPOSAL_KEYS = ('nms_pre', 'max_per_img', 'nms', 'min_bbox_size', 'min_objectness')
_NMS_KEYS = ('type', 'iou_threshold', 'class_agnostic')
_SAMPLING_KEYS = ('assigner', 'sampler', 'pos_weight', 'debug')


@MODEL_FAMILIES.register_module('IncrementalMaskRCNN')
class MaskRCNNFamily(ModelFamily):
    name = 'mask_rcnn'
    display_name = 'a Mask R-CNN'
    methods = ('retain', 'independent', 'ykd', 'mma', 'faster_ilod', 'ilod', 'finetune')
    mmdet_type = 'MaskRCNN'
    predictor_name = 'branches'
    setting_keys = {
        'train_cfg': ('rpn', 'rpn_proposal', 'rcnn'),
        'train_cfg.rpn': (*_SAMPLING_KEYS, 'allowed_border'),
        'train_cfg.rpn_proposal': _PROPOSAL_KEYS,
        'train_cfg.rpn_proposal.nms': _NMS_KEYS,
        'train_cfg.rcnn': (*_SAMPLING_KEYS, 'mask_size'),
        'test_cfg': ('rpn', 'rcnn', 'branch'),
        'test_cfg.rpn': _PROPOSAL_KEYS,
        'test_cfg.rpn.nms': _NMS_KEYS,
        'test_cfg.rcnn': ('score_thr', 'nms', 'max_per_img', 'mask_thr_binary'),
        'test_cfg.rcnn.nms': _NMS_KEYS,
        **{
            f'train_cfg.{stage}.sampler': ('type', 'num', 'pos_fraction', 'neg_pos_ub', 'add_gt_as_proposals')
            for stage in ('rpn', 'rcnn')
        },
    }

    def get_class_heads(self, model_cfg: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [model_cfg['roi_head'][key] for key in ('bbox_head', 'mask_head')]

    def import_model_cfg(self, mmdet_cfg: Mapping[str, Any]) -> dict[str, Any]:
        """BatchNorm statistics are frozen: by `norm_eval` in a ResNet, and by `FrozenBN` elsewhere."""
        model_cfg = super().import_model_cfg(mmdet_cfg)
        resnets = [cfg for cfg in (model_cfg['backbone'], model_cfg['roi_head'].get('shared_head')) if cfg]
        for resnet in resnets:
            if resnet.get('norm_eval') is False:
                resnet['norm_eval'] = True
        resnet_cfg_ids = {id(cfg) for _, cfg in iter_nested_dicts(resnets)}
        for _, cfg in iter_nested_dicts(model_cfg):
            if cfg.get('type') == 'BN' and id(cfg) not in resnet_cfg_ids:
                cfg['type'] = 'FrozenBN'
        return model_cfg
