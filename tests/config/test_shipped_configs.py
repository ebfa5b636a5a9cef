"""Every shipped config builds, and is listed for `mim search`."""

import re

import pytest
import tiny
import yaml

from mmcis.config import load_config
from mmcis.config.schedule import check_schedule, plan_phase
from mmcis.config.validation import check_config
from mmcis.engine.runtime import check_hooks, get_hook_class, get_method_hooks
from mmcis.models import RetainDetector
from mmcis.models.builder import build_detector
from mmcis.registry import TRANSFORMS
from mmcis.structures.scenario import parse_scenario
from mmcis.utils.config_tree import to_builtin

PATHS = sorted(path for path in tiny.CONFIGS.glob('*/*.py') if path.parent.name != '_base_')
CLASS_COUNTS = dict(voc=20, voc2012=20, coco=80, carparts=18, vhr10=10, shapes=6)


@pytest.fixture(scope='module')
def built_classes():
    """By model and method. Many configs have the same ones, and building takes most of the time."""
    return {}


@pytest.mark.parametrize('path', PATHS, ids=lambda path: path.stem)
def test_config_builds(path, built_classes):
    dataset_name, split = re.fullmatch(rf'.+?_({"|".join(CLASS_COUNTS)})(?:_([\d-]+))?', path.stem).groups()
    cfg = load_config(path)
    check_config(cfg)
    assert cfg.get('scenario', {}).get('split') == split
    scenario = parse_scenario(cfg.get('scenario', {}), list(map(str, range(CLASS_COUNTS[dataset_name]))))
    check_hooks(cfg)
    hook_phases = [name for hook in get_method_hooks(cfg).values() for name in get_hook_class(hook).phases]
    check_schedule(cfg.schedule, hook_phases)
    for step, class_names in enumerate(scenario.steps):
        for name in [*hook_phases, 'increment'] if step else ['base']:
            phase = plan_phase(
                cfg.schedule, name, step=step, num_classes=len(class_names), num_images=100, batch_size=2
            )
            # The warm-up must end before the learning rate decays.
            warmup, decay = phase.param_scheduler
            assert warmup['end'] < min(decay.get('milestones', [phase.iters / 2]))
    with TRANSFORMS.switch_scope_and_registry('mmcis'):
        for transform in cfg.train_dataloader.dataset.pipeline + cfg.val_dataloader.dataset.pipeline:
            TRANSFORMS.build(transform)
    key = repr((cfg.model, cfg.get('method')))
    if key not in built_classes:
        detector = build_detector({**to_builtin(cfg.model), 'steps': [['a', 'b']]})
        if 'encoder' in cfg.get('method', {}).get('growth', {}):
            # This hook reads the training data.
            detector = RetainDetector(detector)
            detector.add_adapter(['c'], dict(type='DenseAdapter'))
        elif get_method_hooks(cfg):
            detector = tiny.Increment(detector, ['c'], path).detector
        built_classes[key] = detector.scenario.classes
    assert built_classes[key] == tuple('abc' if split else 'ab')


def test_the_model_index_lists_every_config_once():
    imports = yaml.safe_load((tiny.ROOT / 'model-index.yml').read_text())['Import']
    models = [model for name in imports for model in yaml.safe_load((tiny.ROOT / name).read_text())['Models']]
    assert sorted(tiny.ROOT / model['Config'] for model in models) == PATHS
    # mim finds a config by its file name only.
    assert len({path.name for path in PATHS}) == len(PATHS)


@pytest.mark.parametrize('name', ['r50-c4', 'r50-caffe-c4'])
def test_res5_starts_from_the_backbones_weights_in_the_backbones_style(name):
    model = load_config(tiny.CONFIGS / f'_base_/models/mask-rcnn_{name}.py').model
    res5 = model.roi_head.shared_head
    assert (res5.init_cfg, res5.style) == (model.backbone.init_cfg, model.backbone.style)
    assert model.data_preprocessor.bgr_to_rgb == (res5.style == 'pytorch')
