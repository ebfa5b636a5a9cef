"""Checks every instance segmentation config of mmdet's model zoo, and writes the table in docs/models.md.

Each model gets random weights, is saved under its zoo file name, and is imported. On a small image, its
detections must equal mmdet's, and it must take an adapter. The script can be stopped and started again.
The three ConvNeXt configs need mmpretrain.
"""

import argparse
import copy
import json
import math
import re
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import mmcis  # noqa: F401  (before mmdet)

# isort: split
import mmengine
import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.models import SOLOHead
from mmdet.registry import MODELS
from mmdet.structures.mask import BitmapMasks, mask2bbox
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData

from mmcis.checkpoints import read_source
from mmcis.checkpoints.model_zoo import MMDET_MIM_DIR, find_zoo_config
from mmcis.checkpoints.weights import BoundedConstruction
from mmcis.models import RetainDetector
from mmcis.models.families import get_family
from mmcis.utils.config_tree import iter_nested_dicts
from mmcis.utils.files import write_text
from mmcis.utils.memory import configure_malloc

ROOT = Path(__file__).parents[1]
RESULTS_PATH, DOCS_PATH = ROOT / 'benchmarks/results/model_zoo.json', ROOT / 'docs/models.md'
TABLE_PATTERN = re.compile(r'(?<=<!-- model_zoo.py: begin -->\n).*(?=<!-- model_zoo.py: end -->)', re.DOTALL)
#: The smallest at which FPG's and CARAFE's seven levels exist.
INPUT_SIZE = 128
NUM_PROPOSALS, NUM_DETECTIONS = 4, 4
MAX_SEEDS = 8


def list_zoo_files():
    """Return the file name of each config's checkpoint, by the config's path under mmdet's `configs`."""
    files = {}
    for metafile in sorted(MMDET_MIM_DIR.glob('configs/*/metafile.yml')):
        if 'Instance Segmentation' not in metafile.read_text('utf-8'):
            continue
        content = mmengine.load(metafile)
        for model in content if isinstance(content, list) else content['Models']:
            tasks = {result['Task'] for result in model.get('Results') or ()}
            # CARAFE's Faster R-CNN is listed under this task by mistake.
            if 'Instance Segmentation' in tasks and model.get('Weights') and 'faster' not in model['Config']:
                file_name = PurePosixPath(unquote(model['Weights'])).name
                files[find_zoo_config(file_name).relative_to(MMDET_MIM_DIR / 'configs').as_posix()] = (
                    file_name
                )
    return files


def build_random_model(cfg, image):
    """Return a random mmdet model and its detections in `image`, of which some mask is not constant."""
    model_cfg = copy.deepcopy(cfg.model)
    for _, part in iter_nested_dicts(model_cfg):
        # These need a GPU or scikit-image, and differ from their replacements only in training.
        if part.get('type') == 'MMSyncBN':
            part.pop('stats_mode', None)
            part['type'] = 'SyncBN'
        elif part.get('type') == 'BoxInstDataPreprocessor':
            options = {key: part[key] for key in ('mean', 'std', 'bgr_to_rgb', 'pad_size_divisor')}
            part.clear()
            part.update(type='DetDataPreprocessor', **options)
    # It skips the default initialization.
    construction = BoundedConstruction({})
    construction.remaining_elements = construction.remaining_tensors = math.inf
    with DefaultScope.overwrite_default_scope('mmdet'), construction:
        model = revert_sync_batchnorm(MODELS.build(model_cfg)).eval()
    for seed in range(MAX_SEEDS):
        _randomize_weights(model, seed)
        detections = predict_image(model, cfg.test_dataloader.dataset.pipeline, image)
        masks = detections.masks.flatten(1)
        if (masks.any(1) & ~masks.all(1)).any():
            return model, detections
    raise AssertionError(f'mmdet predicts only constant masks with any of {MAX_SEEDS} seeds')


def _randomize_weights(model, seed):
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(1 << 20, generator=generator)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            # Slices of one buffer are much cheaper than new random numbers.
            for chunk in tensor.view(-1).split(len(noise) // 2):
                start = torch.randint(len(noise) // 2, (), generator=generator)
                chunk.copy_(noise[start : start + len(chunk)])
            _scale_noise(name, tensor)
    first_conv = next(tensor for tensor in model.backbone.parameters() if tensor.ndim == 4)
    # Caffe-style pixels are not divided by their standard deviation.
    first_conv.data *= model.data_preprocessor.std.mean() / 58
    for module in model.modules():
        # As in a trained SOLO, few cells pass the threshold. Each that does costs a mask.
        if isinstance(module, SOLOHead):
            module.conv_cls.bias.data -= 4


def _scale_noise(name, tensor):
    """Scale so that activations neither explode nor vanish."""
    if name.endswith('init_proposal_bboxes.weight'):
        tensor.mul_(0.1).add_(0.5)
    elif name.endswith(('running_mean', 'bias', 'fc_reg.weight')):
        tensor.mul_(0.01)
    elif name.endswith(('weight_beta', 'weight_gamma')):  # ConvAWS's mean and standard deviation.
        tensor.fill_(0.03 * name.endswith('gamma'))
    elif 'rtm_kernel' in name:  # RTMDet's generated weights, which must outweigh its generated biases.
        tensor.mul_(3)
    elif tensor.ndim > 1:
        tensor.mul_(1.2 * tensor[0].numel() ** -0.5)
    else:
        # A small gain ends each residual branch, and each of HRNet's and FPG's paths between levels.
        is_branch = re.search(r'(backbone.*[bg]n[23]|(fuse_layers|fpn_transitions).*)\.weight', name)
        tensor.mul_(0.1).add_(1).mul_(0.3 if is_branch else 1)


def reduce_test_limits(test_cfg):
    for key, cfg in iter_nested_dicts(test_cfg):
        if key == 'rpn':
            cfg['max_per_img'] = NUM_PROPOSALS
        elif 'max_per_image' in cfg:
            cfg['max_per_image'] = NUM_DETECTIONS
        elif 'score_thr' in cfg:
            cfg['max_per_img'] = NUM_DETECTIONS
            cfg['filter_thr' if 'filter_thr' in cfg else 'score_thr'] = 0


def _pack_image(pipeline, image):
    transforms = [{'type': 'LoadImageFromNDArray'}]
    for transform in pipeline:
        if not transform['type'].startswith('Load'):
            sizes = {key: (INPUT_SIZE, INPUT_SIZE) for key in transform.keys() & {'scale', 'size'}}
            transforms.append({**transform, **sizes})
    with DefaultScope.overwrite_default_scope('mmdet'):
        packed = Compose(transforms)({'img': image, 'img_id': 0})
    return {key: [value] for key, value in packed.items()}


@torch.no_grad()
def predict_image(model, pipeline, image):
    return model.test_step(_pack_image(pipeline, image))[0].pred_instances


def assert_same_detections(actual, expected):
    """Allow for rounding, which may reorder near-equal scores and flip pixels on a mask's edge."""
    assert len(actual) == len(expected) > 0, f'{len(actual)} detections, and mmdet has {len(expected)}'
    # SOLO's boxes are zeros in mmdet.
    bboxes = expected.bboxes if expected.bboxes.any() else mask2bbox(expected.masks)
    height, width = expected.masks.shape[1:]
    for row in range(len(actual)):
        is_match = (
            (expected.labels == actual.labels[row])
            & ((expected.scores - actual.scores[row]).abs() < 2e-4)
            & ((bboxes - actual.bboxes[row]).abs().amax(1) < 0.02)
            & ((expected.masks != actual.masks[row, :height, :width]).float().mean((1, 2)) < 1e-3)
        )
        assert is_match.any(), f"detection {row} is none of mmdet's"


def check_adapter(base, pipeline, image):
    """Attach an adapter, which must get gradients from one labeled object, and predict with it."""
    detector = RetainDetector(base)
    detector.add_adapter(['added class'], {'type': 'DenseAdapter'})
    assert predict_image(detector.eval(), pipeline, image).masks.shape[1:] == image.shape[:2]
    data = detector.data_preprocessor(_pack_image(pipeline, image), False)
    masks = np.zeros((1, *data['data_samples'][0].img_shape), np.uint8)
    masks[:, 16:64, 16:64] = 1
    data['data_samples'][0].gt_instances = InstanceData(
        bboxes=torch.tensor([[16.0, 16, 64, 64]]),
        labels=torch.tensor([len(base.scenario.classes)]),
        masks=BitmapMasks(masks, *masks.shape[1:]),
    )
    sum(detector.train().loss(data['inputs'], data['data_samples']).values()).backward()
    gradients = torch.cat([parameter.grad.flatten() for parameter in detector.adapters.parameters()])
    assert gradients.isfinite().all() and gradients.any(), "the adapter's gradients are zero or not finite"


def check_config(config_name, file_name):
    cfg = Config.fromfile(
        MMDET_MIM_DIR / 'configs' / config_name, import_custom_modules=False, format_python_code=False
    )
    result = {'detector': cfg.model.type, 'backbone': cfg.model.backbone.type}
    try:
        result['methods'] = _compare_models(cfg, file_name)
    except Exception as error:
        result['error'] = f'{type(error).__name__}: {error}'[:300]
    return result


def _compare_models(cfg, file_name):
    image = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8).repeat(12, 0).repeat(14, 1)
    reduce_test_limits(cfg.model.test_cfg)
    model, expected = build_random_model(cfg, image)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, file_name)
        torch.save({'meta': {}, 'state_dict': model.state_dict()}, path, _use_new_zipfile_serialization=False)
        checkpoint = read_source(path)
    reduce_test_limits(checkpoint.model_cfg['test_cfg'])
    detector = checkpoint.build()
    assert_same_detections(predict_image(detector, checkpoint.test_pipeline, image), expected)
    check_adapter(detector, checkpoint.test_pipeline, image)
    return list(get_family(checkpoint.model_cfg).methods)


def format_table(results):
    groups = defaultdict(list)
    for result in results.values():
        groups[result['detector'], ', '.join(result.get('methods', ()))].append(result)
    lines = ['| detector | backbones | configs | `--method` |', '|---|---|---|---|']
    for (detector, methods), group in sorted(groups.items()):
        backbones = ', '.join(sorted({result['backbone'] for result in group}))
        methods = re.sub(r'\w+', r'`\g<0>`', methods) or 'failed'
        lines.append(f'| `{detector}` | {backbones} | {len(group)} | {methods} |')
    num_passed = sum('error' not in result for result in results.values())
    return '\n'.join([*lines, '', f'{num_passed} of the {len(results)} configs pass.', ''])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        '--results', type=Path, default=RESULTS_PATH, help='configs that passed there are skipped'
    )
    parser.add_argument(
        '--match', default='', help='check only the configs that match this regular expression'
    )
    args = parser.parse_args()
    warnings.simplefilter('ignore')
    configure_malloc()
    results = json.loads(args.results.read_text()) if args.results.exists() else {}
    files = list_zoo_files()
    for config_name, file_name in files.items():
        if re.search(args.match, config_name) and 'methods' not in results.get(config_name, ()):
            results[config_name] = check_config(config_name, file_name)
            print(config_name, results[config_name].get('error', 'passed'), flush=True)
            rows = [f'{json.dumps(name)}: {json.dumps(results[name])}' for name in sorted(results)]
            write_text(args.results, '{\n' + ',\n'.join(rows) + '\n}\n')
    if results.keys() == files.keys():
        write_text(
            DOCS_PATH, TABLE_PATTERN.sub(lambda _: format_table(results), DOCS_PATH.read_text('utf-8'))
        )


if __name__ == '__main__':
    main()
