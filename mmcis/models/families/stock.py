from collections.abc import Mapping, Sequence
from typing import Any

from mmcis.models.families.base import LABEL_KEYS, ModelFamily
from mmcis.registry import MODEL_FAMILIES
from mmcis.utils.config_tree import iter_nested_dicts, remove_keys
from mmcis.utils.errors import InputError
from mmcis.utils.key_validation import check_keys

SUPPORTED_MODELS = (
    "mmdet's Mask R-CNN, Cascade Mask R-CNN, HTC, SCNet, Mask Scoring R-CNN, PointRend, QueryInst, "
    'Mask2Former, MaskFormer, RTMDet-Ins, SOLO, SOLOv2, CondInst, BoxInst and YOLACT work.'
)
#: The attribute of `StockDetector` that holds mmdet's detector.
_PARAMETER_PREFIX = 'detector.'
_PREPROCESSOR_KEYS = ('mean', 'std', 'bgr_to_rgb', 'rgb_to_bgr', 'pad_size_divisor', 'pad_value')
#: The keys, at any level of `test_cfg`, that one of mmdet's instance segmentation models reads.
_TEST_KEYS = (
    *('rpn', 'rcnn', 'nms_pre', 'min_bbox_size', 'score_thr', 'max_per_img', 'max_per_image', 'top_k'),
    *('nms', 'type', 'iou_threshold', 'class_agnostic', 'min_score', 'method', 'split_thr', 'iou_thr'),
    *('mask_thr', 'mask_thr_binary', 'filter_thr', 'kernel', 'sigma'),
    *('subdivision_steps', 'subdivision_num_points', 'scale_factor'),
    *('instance_on', 'panoptic_on', 'semantic_on', 'object_mask_thr', 'filter_low_score'),
)


def count_classes(mmdet_cfg: Mapping[str, Any]) -> tuple[Any, Any]:
    """Count the classes with instances, and all classes. A panoptic model's stuff classes come last."""
    if head := mmdet_cfg.get('panoptic_head'):
        num_things = head.get('num_things_classes', 80)
        return num_things, num_things + head.get('num_stuff_classes', 53)
    head = (mmdet_cfg.get('roi_head') or mmdet_cfg).get('bbox_head') or mmdet_cfg['mask_head']
    # A cascade has a head for each stage.
    num_classes = (head[-1] if isinstance(head, Sequence) else head).get('num_classes', 80)
    return num_classes, num_classes


@MODEL_FAMILIES.register_module('StockDetector')
class StockFamily(ModelFamily):
    name = 'stock'
    display_name = 'a stock mmdet detector, which stays frozen'
    methods = ('retain',)
    has_configs = False

    def check_settings(self, model_cfg: Mapping[str, Any]) -> None:
        if model_cfg.get('train_cfg'):
            raise InputError('`model.train_cfg` has no effect: a stock mmdet detector stays frozen.')
        for _, settings in iter_nested_dicts(model_cfg.get('test_cfg')):
            check_keys(settings, _TEST_KEYS, 'model.test_cfg')

    def get_pretrained_cfg(self, model_cfg: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    def can_import(self, mmdet_cfg: Mapping[str, Any]) -> bool:
        """Accept any model with instance masks. Panoptic FPN has a mask head, but returns only segments."""
        if 'panoptic_fusion_head' in mmdet_cfg:
            return 'panoptic_head' in mmdet_cfg
        network_cfg = remove_keys(mmdet_cfg, ('data_preprocessor',))
        return any('mask' in str(key) for _, cfg in iter_nested_dicts(network_cfg) for key in cfg)

    def get_num_classes(self, mmdet_cfg: Mapping[str, Any]) -> Any:
        return count_classes(mmdet_cfg)[1]

    def select_instance_classes(self, mmdet_cfg: Mapping[str, Any], names: list[str]) -> list[str]:
        return names[: count_classes(mmdet_cfg)[0]]

    def import_parameter_name(self, name: str) -> str:
        return _PARAMETER_PREFIX + super().import_parameter_name(name)

    def export_parameter_name(self, name: str) -> str:
        return name.removeprefix(_PARAMETER_PREFIX)

    def import_model_cfg(self, mmdet_cfg: Mapping[str, Any]) -> dict[str, Any]:
        """Keep only what prediction needs."""
        model_cfg = self.normalize_model_cfg(mmdet_cfg)
        model_cfg['train_cfg'] = None
        preprocessor = model_cfg['data_preprocessor']
        # It differs only in training, and needs scikit-image.
        if preprocessor['type'] == 'BoxInstDataPreprocessor':
            options = {key: preprocessor[key] for key in _PREPROCESSOR_KEYS if key in preprocessor}
            model_cfg['data_preprocessor'] = {'type': 'DetDataPreprocessor', **options}
        if 'panoptic_head' in model_cfg:
            outputs = {'instance_on': True, 'panoptic_on': False, 'semantic_on': False}
            model_cfg['test_cfg'] = {'max_per_image': 100, **(model_cfg.get('test_cfg') or {}), **outputs}
        return model_cfg | {'detector_type': model_cfg['type']}

    def export_model_cfg(self, model_cfg: Mapping[str, Any], origin: str) -> dict[str, Any]:
        return remove_keys(model_cfg, (*LABEL_KEYS, 'detector_type')) | {'type': model_cfg['detector_type']}
