"""Images with hundreds of objects, in prediction and in training."""

import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import tiny

from mmcis.apis import Inferencer
from mmcis.checkpoints import StepCheckpoint

# A child's `ru_maxrss` starts at its parent's size, so a small process launches the command.
MEASURE_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def test_prediction_finds_more_objects_than_the_configured_proposals(tmp_path):
    checkpoint = StepCheckpoint.load(tiny.ROOT / 'tests/fixtures/format_1/retain.pth')
    tile = cv2.imread(str(tiny.ROOT / 'tests/fixtures/format_1/added_classes.png'))
    checkpoint.test_pipeline[1]['scale'] = (1280, 1280)
    checkpoint.save(tmp_path / 'step_3.pth')
    assert checkpoint.model_cfg['test_cfg']['rpn']['max_per_img'] < 100
    [prediction] = Inferencer(tmp_path / 'step_3.pth')(np.tile(tile, (10, 10, 1)), pred_score_thr=0.5)[
        'predictions'
    ]
    # The tile has two crosses and one star.
    assert prediction['names'].count('cross') == pytest.approx(200, abs=10)
    assert prediction['names'].count('star') == pytest.approx(100, abs=10)


@pytest.mark.skipif(sys.platform != 'linux', reason='ru_maxrss is in KiB only on Linux')
def test_training_on_1000_objects_an_image_takes_under_3_gb(tmp_path):
    for split_index, split in enumerate(('train', 'val')):
        (tmp_path / split).mkdir()
        images = [
            dict(id=index, file_name=f'{index}.png', width=1333, height=800)
            for index in range(2 - split_index)
        ]
        for image in images:
            cv2.imwrite(
                str(tmp_path / split / image['file_name']),
                np.full((800, 1333), 9 * split_index + image['id'], np.uint8),
            )
        annotations = [
            dict(
                image_id=image['id'],
                category_id=1,
                segmentation=[[x, y, x + 20, y, x + 20, y + 20, x, y + 20]],
            )
            for image in images
            for x in range(5, 1300, 33)
            for y in range(5, 790, 32)
        ]
        assert len(annotations) == 1000 * len(images)
        coco = dict(images=images, annotations=annotations, categories=[dict(id=1, name='cell')])
        (tmp_path / f'{split}.json').write_text(json.dumps(coco))
    config = tmp_path / 'dense.py'
    config.write_text(f"""
_base_ = {str(tiny.CONFIGS / 'joint/joint_carparts.py')!r}
_base_.train_dataloader.dataset.pipeline[2].scale = (1333, 800)
_base_.val_dataloader.dataset.pipeline[1].scale = (1333, 800)
model = dict(backbone=dict(init_cfg=None))
""")
    options = tiny.get_cli_options(data=tmp_path, max_iters=1)
    command = [sys.executable, tiny.ROOT / 'tools/train.py', config, '--work-dir', tmp_path / 'run', *options]
    output = subprocess.check_output(
        [sys.executable, '-c', MEASURE_PEAK_MEMORY, *command], env={**os.environ, 'CUDA_VISIBLE_DEVICES': ''}
    )
    assert (tmp_path / 'run/step_0.pth').exists()
    assert int(output.split()[-1]) * 1024 < 3e9
