"""Print each command's CPU time on a small input, and on one ten times as large."""

import argparse
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch
from extension import ROOT, build_command

from mmcis.checkpoints import StepCheckpoint
from mmcis.config import load_config
from mmcis.models import RetainDetector
from mmcis.models.builder import build_detector
from mmcis.utils.config_tree import to_builtin

CONFIG = ROOT / 'configs/retain/retain_carparts_12-6.py'
#: The number of images, and the width of a ResNet-18 whose model has about 13 M or 130 M weights.
SIZES = {'small': (10, 64), 'large': (100, 216)}


def measure_cpu_seconds(tool, *arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, build_command(tool, *arguments))), stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_random_extension(path, width, class_name):
    options = {
        'model.backbone.base_channels': width,
        'model.neck.in_channels': [2 * width, 4 * width, 8 * width],
    }
    cfg = load_config(CONFIG, options)
    torch.manual_seed(0)
    detector = RetainDetector(build_detector({**to_builtin(cfg.model), 'steps': [['old']]}))
    torch.manual_seed(ord(class_name))
    detector.add_adapter([class_name], {'type': 'DenseAdapter'})
    StepCheckpoint.from_detector(detector, cfg.val_dataloader.dataset.pipeline).save(path)
    return path


def list_commands(checkpoint, data, directory, num_images, width):
    """Return each case's tool and arguments. Later cases read what earlier ones write."""
    first, second = (write_random_extension(directory / f'{name}.pth', width, name) for name in 'ab')
    images, labels, predictions = directory / 'images', directory / 'labels.json', directory / 'predictions'
    images.mkdir()
    for path in sorted((data / 'val').iterdir())[:num_images]:
        shutil.copy(path, images)
    val_options = [f'val_dataloader.dataset.data_root={data}', f'val_dataloader.dataset.ann_file={labels}']
    return {
        'info': ['info', first],
        'edit': ['edit', first, '--rename', 'a=c', '--out', directory / 'edited.pth'],
        'merge': ['merge', first, second, '--out', directory / 'merged.pth'],
        'convert, COCO': [
            'convert',
            data / 'val.json',
            data / 'val',
            '--max-images',
            num_images,
            '--out',
            labels,
        ],
        'predict --format labelme': [
            'predict',
            checkpoint,
            images,
            '--format',
            'labelme',
            '--out-dir',
            predictions,
        ],
        'convert, LabelMe': ['convert', predictions / 'images', '--out', directory / 'corrected.json'],
        'test': ['test', CONFIG, checkpoint, '--work-dir', directory / 'test', '--cfg-options', *val_options],
        'extend --dry-run': ['extend', checkpoint, labels, data / 'val', '--holdout', 0, '--dry-run'],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('checkpoint', type=Path, help="a model of some of car parts' classes")
    parser.add_argument('--data', type=Path, default=Path('data/carparts'))
    args = parser.parse_args()
    for size, parameters in SIZES.items():
        with tempfile.TemporaryDirectory() as directory:
            commands = list_commands(args.checkpoint, args.data.resolve(), Path(directory), *parameters)
            for name, command in commands.items():
                print(f'{name:26} {size:6} {measure_cpu_seconds(*command):6.1f} s', flush=True)


if __name__ == '__main__':
    main()
