"""The fixture checkpoints and image, and readers of an output directory."""

import json
from functools import cache

import cv2
from fixtures import stock

from mmcis.apis import Inferencer

IMAGE = cv2.imread(str(stock.IMAGE_PATH))


@cache
def get_inferencer(model='mask_rcnn'):
    return Inferencer(stock.FORMAT_1 / f'{model}.pth', device='cpu', show_progress=False)


def write_images(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / name), IMAGE)
    return directory


def list_files(directory):
    names = (path.relative_to(directory).as_posix() for path in directory.rglob('*') if path.is_file())
    return sorted(name for name in names if not name.startswith('.mmcis/'))


def read_predictions(out_dir):
    return json.loads((out_dir / 'predictions.json').read_text())
