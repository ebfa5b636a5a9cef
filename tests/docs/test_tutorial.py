"""Runs the shell commands of docs/tutorial.md, on generated images, for one training iteration."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import tiny

from mmcis.checkpoints import StepCheckpoint

CAR_PARTS = [*(f'part {index}' for index in range(12)), 'hood', 'a', 'b', 'c', 'd', 'wheel']
# No network, so no download and no pretrained weights.
COMMAND_WRAPPER = """
set -e
mmcis() {
    case "$1" in
        download) ;;
        extend) command mmcis "$@" --encoder none --cfg-options scenario.max_iters=1 ;;
        train) command mmcis "$@" --cfg-options scenario.max_iters=1 model.backbone.init_cfg=None \\
            model.backbone.base_channels=16 'model.neck.in_channels=[32,64,128]' ;;
        predict) command mmcis "$@" --score-thr 0 --max-detections 5 ;;
        *) command mmcis "$@" ;;
    esac
}
"""


def test_tutorial_commands_run_the_loop(tmp_path):
    data = shutil.copytree(tiny.get_shapes_dataset(val=2), tmp_path / 'data/carparts')
    for split in ('train', 'val'):
        coco = json.loads((data / f'{split}.json').read_text())
        coco['categories'] = [dict(id=index, name=name) for index, name in enumerate(CAR_PARTS)]
        for index, annotation in enumerate(coco['annotations']):
            annotation['category_id'] = index % len(CAR_PARTS)
        (data / f'{split}.json').write_text(json.dumps(coco))
    blocks = re.findall(r'```bash\n(.*?)```', (tiny.ROOT / 'docs/tutorial.md').read_text(), re.DOTALL)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ['PATH']])
    process = subprocess.run(
        ['bash', '-c', COMMAND_WRAPPER + ''.join(blocks)],
        cwd=tmp_path,
        env={**os.environ, 'PATH': path},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]

    first, second = tmp_path / 'work_dirs/first', tmp_path / 'work_dirs/second'
    assert StepCheckpoint.load(first / 'step_1.pth').scenario.steps == (
        tuple(CAR_PARTS[:12]),
        ('hood', 'wheel'),
    )
    assert 'wheel' in (first / 'report.html').read_text()
    assert len(list((tmp_path / 'to_correct/images').glob('*.json'))) == 2
    assert json.loads((second / 'results.json').read_text())['steps'][-1]['updated_classes'] == [
        'hood',
        'wheel',
    ]
    assert StepCheckpoint.load(tmp_path / 'cars.pth').scenario.steps[1] == ('bonnet', 'wheel')
    assert re.search(r'Step 1: +bonnet, wheel', process.stdout)
    assert sorted(os.listdir(tmp_path / 'out/vis')) == sorted(os.listdir(data / 'val'))
    predictions = json.loads((tmp_path / 'out/predictions.json').read_text())
    assert len({prediction['image_id'] for prediction in predictions}) == 2
    assert {tuple(prediction['segmentation']['size']) for prediction in predictions} == {(128, 128)}
