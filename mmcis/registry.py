"""mmcis's registries. Each is a child of mmdet's, so configs name mmdet's modules without a prefix."""

from mmdet import registry as mmdet
from mmengine.registry import Registry


def _create_child(parent: Registry, *locations: str) -> Registry:
    # A lookup that falls through to the parent does not import the parent's modules, so do it here.
    return Registry(parent.name, parent=parent, scope='mmcis', locations=[*parent._locations, *locations])


RUNNERS = _create_child(mmdet.RUNNERS, 'mmcis.engine.runner')
LOOPS = _create_child(mmdet.LOOPS)
HOOKS = _create_child(mmdet.HOOKS, 'mmcis.engine.hooks')
DATASETS = _create_child(mmdet.DATASETS)
DATA_SAMPLERS = _create_child(mmdet.DATA_SAMPLERS)
TRANSFORMS = _create_child(mmdet.TRANSFORMS, 'mmcis.datasets.transforms')
MODELS = _create_child(mmdet.MODELS, 'mmcis.models', 'mmcis.checkpoints.migration')
MODEL_WRAPPERS = _create_child(mmdet.MODEL_WRAPPERS)
WEIGHT_INITIALIZERS = _create_child(mmdet.WEIGHT_INITIALIZERS)
TASK_UTILS = _create_child(mmdet.TASK_UTILS)
OPTIMIZERS = _create_child(mmdet.OPTIMIZERS, 'mmcis.engine.muon')
OPTIM_WRAPPERS = _create_child(mmdet.OPTIM_WRAPPERS)
OPTIM_WRAPPER_CONSTRUCTORS = _create_child(mmdet.OPTIM_WRAPPER_CONSTRUCTORS)
PARAM_SCHEDULERS = _create_child(mmdet.PARAM_SCHEDULERS)
METRICS = _create_child(mmdet.METRICS)
EVALUATOR = _create_child(mmdet.EVALUATOR)
VISUALIZERS = _create_child(mmdet.VISUALIZERS)
VISBACKENDS = _create_child(mmdet.VISBACKENDS)
LOG_PROCESSORS = _create_child(mmdet.LOG_PROCESSORS, 'mmcis.engine.progress')

#: What code outside `models` knows about each detector, by the detector's type.
MODEL_FAMILIES = Registry('model family', scope='mmcis', locations=['mmcis.models.families'])
