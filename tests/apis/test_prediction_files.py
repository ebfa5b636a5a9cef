import shutil
import time

import cv2
import numpy as np
import pytest
from apis.prediction_helpers import IMAGE, get_inferencer, list_files, read_predictions, write_images

from mmcis.utils.errors import InputError


def predict_into(out_dir, inputs):
    return get_inferencer()(inputs, pred_score_thr=0.1, out_dir=out_dir)


@pytest.mark.parametrize('name', ['vis/b.png', 'predictions.json', 'vis'])
def test_user_file_is_reported_before_anything_is_written(tmp_path, name):
    write_images(tmp_path / 'ir', 'a.png', 'b.png')
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('[\n{"image_id": 1, "score": 1}\n]\n')
    paths = sorted(tmp_path.rglob('*'))
    with pytest.raises(InputError, match=f'must be kept:\n.*{name}'):
        predict_into(tmp_path, tmp_path / 'ir')
    assert sorted(tmp_path.rglob('*')) == paths


def test_second_call_removes_only_unmodified_drawings_of_the_first(tmp_path):
    out_dir = tmp_path / 'out'
    predict_into(out_dir, write_images(tmp_path / 'first', 'a.png', 'edited.png', 'sub/b.png'))
    write_images(out_dir, 'vis/edited.png', 'vis/added.png')
    predict_into(out_dir, write_images(tmp_path / 'second', 'c.png'))
    assert list_files(out_dir / 'vis') == ['added.png', 'c.png', 'edited.png']
    assert {entry['file_name'] for entry in read_predictions(out_dir)} == {'c.png'}


def test_drawings_that_are_inputs_are_kept(tmp_path):
    predict_into(tmp_path, [IMAGE])
    for source in (tmp_path / 'vis', tmp_path / 'vis/0.jpg'):
        with pytest.raises(InputError, match='is an input'):
            predict_into(tmp_path, source)
    predict_into(tmp_path, [IMAGE, tmp_path / 'vis/0.jpg'])
    assert list_files(tmp_path / 'vis') == ['0.jpg', '0/0.jpg', '1/0.jpg']


def test_concurrent_call_is_rejected_and_an_abandoned_one_writes_no_results(tmp_path):
    first = get_inferencer().stream([IMAGE, IMAGE], out_dir=tmp_path)
    next(first)
    with pytest.raises(InputError, match='Another run is using'):
        predict_into(tmp_path, IMAGE)
    first.close()
    assert list_files(tmp_path) == ['vis/0.jpg']
    predict_into(tmp_path, IMAGE)


@pytest.mark.parametrize('restored', [False, True])
def test_output_without_a_manifest_is_replaced_unless_a_file_has_changed(tmp_path, restored):
    photos, out_dir = write_images(tmp_path / 'photos', 'a.png', 'b.png'), tmp_path / 'out'
    cv2.imwrite(str(photos / 'blank.png'), np.zeros_like(IMAGE))
    [_, _, blank] = predict_into(out_dir, photos)['predictions']
    get_inferencer()(photos, pred_score_thr=max(blank['scores'], default=0.1) + 1e-4, out_dir=out_dir)
    assert {entry['file_name'] for entry in read_predictions(out_dir)} == {'a.png', 'b.png'}
    shutil.rmtree(out_dir / '.mmcis')
    (photos / 'b.png').unlink()
    if restored:
        time.sleep(0.02)  # More than a tick of the file system's clock.
        shutil.copy2(photos / 'a.png', out_dir / 'vis')
        with pytest.raises(InputError, match=r'a\.png was not written by mmcis'):
            predict_into(out_dir, photos)
    else:
        predict_into(out_dir, photos)
        assert list_files(out_dir / 'vis') == ['a.png', 'blank.png']
