from mmcis.models.families.base import ModelFamily
from mmcis.registry import MODEL_FAMILIES


@MODEL_FAMILIES.register_module('RetainDetector')
class RetainFamily(ModelFamily):
    name = 'retain'
    display_name = 'a model with adapters, which need its backbone to stay frozen'
    methods = ('retain', 'independent')
    predictor_name = 'detectors, one for each step'
