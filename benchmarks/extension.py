"""The cases that time `mmcis extend` from the command to its checkpoint, on car parts."""

import json
import statistics
import sys
from pathlib import Path

import mmdet
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope
from timing import measure_command, summarize

from mmcis.datasets.loading import read_annotations

ROOT = Path(__file__).parents[1]
JOINT_CONFIG = ROOT / 'configs/joint/joint_carparts.py'
NUM_BASE_CLASSES, BASE_ITERS = 12, 1800
#: Enough for joint training's AP. The default reads every image, and trains longer.
SHORT_OPTIONS = ['train_dataloader.dataset.indices=100', 'schedule.increment.iters=300']


def build_command(tool, *arguments):
    return [sys.executable, ROOT / f'tools/{tool}.py', *arguments]


def build_extend_command(checkpoint, data, work_dir, options):
    arguments = [checkpoint, data / 'train.json', data / 'train', '--holdout', 0, '--work-dir', work_dir]
    return build_command('extend', *arguments, '--cfg-options', *options)


def read_class_names(data):
    return read_annotations(
        dict(data_root=str(data), ann_file='train.json', data_prefix=dict(img='train'))
    ).classes


def read_mean_ap(work_dir, names):
    record = json.loads(Path(work_dir, 'results.json').read_text())['steps'][-1]
    return round(100 * statistics.mean(record['per_class'][name] for name in names), 1)


def time_extension_against_joint(data, work_dir):
    """Time the last six classes' training both ways, and report their mask AP. The base is not timed."""
    names = read_class_names(data)
    data_options = [f'{part}_dataloader.dataset.data_root={data}' for part in ('train', 'val')]

    def run_config(tool, directory, *arguments, options=()):
        arguments = [*arguments, '--work-dir', f'{work_dir}/{directory}', '--cfg-options', *data_options]
        return measure_command(build_command(tool, JOINT_CONFIG, *arguments, *options))

    order = ','.join(names[:NUM_BASE_CLASSES])
    run_config('train', 'base', options=[f'scenario.order={order}', f'schedule.base.iters={BASE_ITERS}'])
    joint = run_config('train', 'joint')
    command = build_extend_command(f'{work_dir}/base/step_0.pth', data, f'{work_dir}/extended', SHORT_OPTIONS)
    extension = measure_command(command)
    run_config('test', 'evaluation', f'{work_dir}/extended/step_1.pth')
    return summarize([[joint, extension]]) | {
        'baseline_ap': read_mean_ap(f'{work_dir}/joint', names[NUM_BASE_CLASSES:]),
        'mmcis_ap': read_mean_ap(f'{work_dir}/evaluation', names[NUM_BASE_CLASSES:]),
    }


def write_stock_checkpoint(path):
    """Write mmdet's Mask R-CNN with a ResNet-50 FPN. Its weights are random, which costs the same."""
    config_path = Path(mmdet.__file__).parent / '.mim/configs/mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'
    cfg = Config.fromfile(config_path)
    with DefaultScope.overwrite_default_scope('mmdet'):
        weights = MODELS.build(cfg.model).state_dict()
    meta = {'cfg': cfg.pretty_text, 'dataset_meta': {'classes': [f'class_{index}' for index in range(80)]}}
    torch.save({'meta': meta, 'state_dict': weights}, path)


def time_stock_extension(data, work_dir):
    """Time the defaults on 20 images of six classes, against `--encoder none` as the baseline."""
    checkpoint = f'{work_dir}/stock.pth'
    write_stock_checkpoint(checkpoint)
    order = ','.join(read_class_names(data)[NUM_BASE_CLASSES:])
    options = ['train_dataloader.dataset.indices=20', f'scenario.order={order}']
    commands = (
        [*build_extend_command(checkpoint, data, f'{work_dir}/no_encoder', options), '--encoder', 'none'],
        build_extend_command(checkpoint, data, f'{work_dir}/encoder', options),
    )
    return summarize([[measure_command(command) for command in commands]])
