"""What the rest of mmcis needs to know about the configs of one kind of detector."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from mmcis.registry import MODEL_FAMILIES
from mmcis.utils.config_tree import iter_nested_dicts, remove_keys
from mmcis.utils.errors import InputError
from mmcis.utils.key_validation import check_keys

#: Keys that only say how weights are initialized.
INIT_KEYS = ('init_cfg', 'pretrained')
#: The keys that `LabelMap.to_cfg` adds to a model's config.
LABEL_KEYS = ('steps', 'label_map')
BATCH_NORM_TYPES = ('BN', 'BN2d', 'BatchNorm2d', 'SyncBN', 'SyncBatchNorm', 'MMSyncBN', 'NaiveSyncBN')


class ModelFamily:
    """Subclasses are registered in `MODEL_FAMILIES` under their detector's type. This one serves others."""

    #: Names the directory of the family's configs for `extend`.
    name: ClassVar[str] = 'custom'
    #: For messages.
    display_name: ClassVar[str] = 'a custom detector'
    #: The values of `extend --method`, with the default first.
    methods: ClassVar[tuple[str, ...]] = ()
    #: The type of the stock mmdet detector with the same state dict, if there is one.
    mmdet_type: ClassVar[str | None] = None
    #: False if no shipped config describes this detector, so that it takes the config of any other.
    has_configs: ClassVar[bool] = True
    #: What several predictors are called, for messages.
    predictor_name: ClassVar[str] = 'predictors'
    #: The keys that the detector reads, for each dotted path under `train_cfg` and `test_cfg`.
    setting_keys: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    def check_settings(self, model_cfg: Mapping[str, Any]) -> None:
        """Reject the keys under `train_cfg` and `test_cfg` that would be ignored."""
        for path, keys in self.setting_keys.items():
            settings: Any = model_cfg
            for key in path.split('.'):
                settings = (settings or {}).get(key)
            check_keys(settings, keys, f'model.{path}')

    def get_neck_width(self, model_cfg: Mapping[str, Any]) -> int | None:
        neck = model_cfg.get('neck')
        width = neck.get('out_channels') if isinstance(neck, Mapping) else None
        return width if type(width) is int else None

    def get_pretrained_cfg(self, model_cfg: Mapping[str, Any]) -> dict[str, Any]:
        """Return the part of `model_cfg` that names the backbone's pretrained weights."""
        init_cfg = (model_cfg.get('backbone') or {}).get('init_cfg')
        return {'backbone': {'init_cfg': init_cfg}} if init_cfg else {}

    def get_class_heads(self, model_cfg: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the configs that take `num_classes`, with the classifier's first."""
        raise NotImplementedError

    def get_num_classes(self, mmdet_cfg: Mapping[str, Any]) -> Any:
        return self.get_class_heads(mmdet_cfg)[0].get('num_classes', 80)

    def select_instance_classes(self, mmdet_cfg: Mapping[str, Any], names: list[str]) -> list[str]:
        """Return those of an mmdet model's class names for which it predicts instances."""
        return names

    def can_import(self, mmdet_cfg: Mapping[str, Any]) -> bool:
        """Whether to try this family for an mmdet model. Its detector may still reject the config."""
        return str(mmdet_cfg['type']).removeprefix('mmdet.') == self.mmdet_type

    def upgrade_mmdet2_cfg(self, mmdet_cfg: dict[str, Any]) -> None:
        """Rewrite, in place, the options that mmdet 2 names differently."""
        renamed_keys = {
            'roi_layer': {'out_size': 'output_size', 'sample_num': 'sampling_ratio'},
            'nms': {'iou_thr': 'iou_threshold'},
        }
        for key, cfg in list(iter_nested_dicts(mmdet_cfg)):
            for old, new in renamed_keys.get(key, {}).items():
                if old in cfg:
                    cfg[new] = cfg.pop(old)
            if key in ('rpn', 'rpn_proposal') and 'nms_pre' in cfg:
                if 'nms_thr' in cfg:
                    cfg['nms'] = {'type': 'nms', 'iou_threshold': cfg.pop('nms_thr')}
                cfg.setdefault('max_per_img', cfg.pop('max_num', cfg.get('nms_post')))
                cfg.setdefault('min_bbox_size', 0)
        if mmdet_cfg['type'] == 'YOLACT':
            segm_head = mmdet_cfg.pop('segm_head', None) or {}
            mmdet_cfg['mask_head']['with_seg_branch'] = bool(segm_head)
            if 'loss_segm' in segm_head:
                mmdet_cfg['mask_head']['loss_segm'] = segm_head['loss_segm']
            mmdet_cfg['test_cfg'] = {'mask_thr': 0.5, 'mask_thr_binary': 0.5, **mmdet_cfg['test_cfg']}

    def import_parameter_name(self, name: str) -> str:
        """Return the detector's name for a tensor of an mmdet 2 or 3 checkpoint."""
        name = re.sub(r'^segm_head\.', 'mask_head.segm_branch.', name)
        return re.sub(r'\.(conv\d)_offset\.', r'.\1.conv_offset.', name)

    def export_parameter_name(self, name: str) -> str:
        return name

    def import_model_cfg(self, mmdet_cfg: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments of the same network, set up to train on small batches of other data."""
        if not mmdet_cfg.get('train_cfg'):
            raise InputError('Its config has no `model.train_cfg`.')
        return remove_keys(self.normalize_model_cfg(mmdet_cfg), ('num_classes',))

    def normalize_model_cfg(self, mmdet_cfg: Mapping[str, Any]) -> dict[str, Any]:
        """Return the config of the same network, without pretrained weights, augmentation or SyncBN."""
        model_cfg = remove_keys(mmdet_cfg, INIT_KEYS)
        # These belong to the original training pipeline.
        model_cfg['data_preprocessor'] = remove_keys(
            model_cfg['data_preprocessor'], ('batch_augments', 'pad_mask')
        )
        for _, cfg in iter_nested_dicts(model_cfg):
            if cfg.get('type') in BATCH_NORM_TYPES:
                options = {key: cfg[key] for key in ('eps', 'requires_grad') if key in cfg}
                cfg.clear()
                cfg.update(type='BN', **options)
            elif cfg.get('type') == 'GroupNorm':
                cfg['type'] = 'GN'
        return model_cfg

    def export_model_cfg(self, model_cfg: Mapping[str, Any], origin: str) -> dict[str, Any]:
        """Return the config of the stock mmdet detector for the state dict of the checkpoint `origin`."""
        if len(predictors := model_cfg['label_map']) > 1:
            raise InputError(
                f'{origin} has several {self.predictor_name}, which stock mmdet cannot run. '
                'Any step 0 exports, and so does a model that only `mma`, `faster_ilod`, `ilod` or '
                "`finetune` has extended. For this one, use its step_<t>.py with mmdet's `init_detector`, "
                'after `import mmcis`.'
            )
        if self.mmdet_type is None:
            raise InputError(f'mmdet has no counterpart of the {model_cfg["type"]} in {origin}.')
        mmdet_cfg = remove_keys(model_cfg, LABEL_KEYS) | {'type': self.mmdet_type}
        for head_cfg in self.get_class_heads(mmdet_cfg):
            head_cfg['num_classes'] = len(predictors[0])
        return mmdet_cfg


def get_family(model_cfg: Mapping[str, Any]) -> ModelFamily:
    return MODEL_FAMILIES.module_dict.get(str(model_cfg.get('type')).removeprefix('mmcis.'), ModelFamily)()


def get_base_type(model_cfg: Mapping[str, Any]) -> str:
    """Return the type of the detector that `model_cfg` wraps, or else its own."""
    return model_cfg.get('base_type', model_cfg['type'])


def get_base_family(model_cfg: Mapping[str, Any]) -> ModelFamily:
    return get_family({'type': get_base_type(model_cfg)})


def find_importers(mmdet_cfg: Mapping[str, Any]) -> list[tuple[str, ModelFamily]]:
    """Return the detector types and the families to try for an mmdet model, specialized ones first."""
    families = [(detector_type, family()) for detector_type, family in MODEL_FAMILIES.module_dict.items()]
    importers = [importer for importer in families if importer[1].can_import(mmdet_cfg)]
    return sorted(importers, key=lambda importer: importer[1].mmdet_type is None)
