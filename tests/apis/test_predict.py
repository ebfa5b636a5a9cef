import gc
import os
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from apis.prediction_helpers import IMAGE, get_inferencer, list_files, read_predictions, write_images
from fixtures import stock
from PIL import Image
from pycocotools import mask as coco_mask

from mmcis.apis import Inferencer
from mmcis.checkpoints import StepCheckpoint
from mmcis.datasets.bit_depth import set_bit_depth
from mmcis.models.task_modules import candidates
from mmcis.utils.config_tree import iter_nested_dicts
from mmcis.utils.errors import InputError
from mmcis.utils.palette import get_class_color


@pytest.fixture(params=['mask_rcnn', 'yolact'])
def inferencer(request):
    return get_inferencer(request.param)


def test_threshold_only_removes_detections(inferencer):
    [unfiltered] = inferencer(IMAGE, pred_score_thr=0.02)['predictions']
    [best] = inferencer(stock.IMAGE_PATH, pred_score_thr=sum(unfiltered['scores'][1:3]) / 2)['predictions']
    assert best['scores'] == pytest.approx(unfiltered['scores'][:2])
    assert (best['names'], best['masks']) == (unfiltered['names'][:2], unfiltered['masks'][:2])
    empty = inferencer(IMAGE, pred_score_thr=1, return_vis=True)
    assert empty['predictions'][0]['masks'] == []
    assert np.array_equal(empty['visualization'][0], IMAGE[..., ::-1])


def test_limit_is_the_callers_and_is_reported_only_when_exceeded(inferencer, caplog, monkeypatch):
    for _, test_cfg in iter_nested_dicts(
        [getattr(module, 'test_cfg', None) for module in inferencer.model.modules()]
    ):
        if 'score_thr' in test_cfg:
            monkeypatch.setitem(test_cfg, 'max_per_img', 5)
    [unlimited] = inferencer(IMAGE, pred_score_thr=0, max_detections=10_000)['predictions']
    num_detections = len(unlimited['scores'])
    assert num_detections > 20
    assert inferencer(IMAGE, pred_score_thr=0, max_detections=num_detections)['truncated'] == []
    assert not caplog.text
    results = inferencer(IMAGE, pred_score_thr=0, max_detections=7)
    assert results['predictions'][0]['scores'] == pytest.approx(unlimited['scores'][:7])
    assert results['truncated'] == ['0.jpg'] and 'limit of 7 detections' in caplog.text


@pytest.mark.parametrize('max_mask_bytes', [2**28, IMAGE.size])
def test_stored_thresholds_apply_by_class_before_the_limit(max_mask_bytes, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(candidates, 'MAX_MASK_BYTES', max_mask_bytes)
    [unfiltered] = get_inferencer()(IMAGE, pred_score_thr=0.01)['predictions']
    rejected_name = unfiltered['names'][0]
    checkpoint = StepCheckpoint.load(stock.FORMAT_1 / 'mask_rcnn.pth')
    score_thrs = dict.fromkeys(checkpoint.scenario.classes, 0.01) | {rejected_name: 0.99}
    replace(checkpoint, score_thrs=score_thrs).save(tmp_path / 'model.pth')
    inferencer = Inferencer(tmp_path / 'model.pth', device='cpu', show_progress=False)
    results = inferencer(IMAGE, pred_score_thr='best', max_detections=2, return_vis=True)
    expected = [
        pair
        for pair in zip(unfiltered['names'], unfiltered['masks'], strict=True)
        if pair[0] != rejected_name
    ]
    [prediction] = results['predictions']
    assert list(zip(prediction['names'], prediction['masks'], strict=True)) == expected[:2]
    assert results['truncated'] == ['0.jpg'] and 'no stored threshold' not in caplog.text
    assert get_inferencer()(IMAGE, pred_score_thr='best') == get_inferencer()(IMAGE)
    assert '4 classes have no stored threshold' in caplog.text


def test_masks_computed_in_chunks_give_the_same_results(inferencer, monkeypatch):
    options = dict(pred_score_thr=0, max_detections=20, return_vis=True)
    expected = inferencer(IMAGE, **options)
    monkeypatch.setattr(candidates, 'MAX_MASK_BYTES', IMAGE.size)
    results = inferencer(IMAGE, **options)
    assert results['predictions'] == expected['predictions']
    assert np.array_equal(results['visualization'], expected['visualization'])
    [sample] = inferencer(IMAGE, **options, return_datasamples=True)['predictions']
    expected_masks = coco_mask.decode(expected['predictions'][0]['masks'])
    assert np.array_equal(sample.pred_instances.masks.permute(1, 2, 0), expected_masks)


@pytest.mark.parametrize('model', ['mask_rcnn', 'yolact'])
def test_model_loaded_in_inference_mode_predicts_the_same(model):
    with torch.inference_mode():
        inferencer = Inferencer(stock.FORMAT_1 / f'{model}.pth', device='cpu', show_progress=False)
        [prediction] = inferencer(IMAGE, pred_score_thr=0.1)['predictions']
    [expected] = get_inferencer(model)(IMAGE, pred_score_thr=0.1)['predictions']
    assert prediction['names'] == expected['names'] != []
    assert prediction['scores'] == pytest.approx(expected['scores'], abs=1e-4)


def test_directory_gives_drawings_and_coco_results(inferencer, tmp_path):
    names = ['a.jpg', 'a.png', 'sub/a.png', 'sub/车 1.JPG']
    write_images(tmp_path, *names)
    cv2.imwrite(str(tmp_path / 'thin.png'), np.zeros((1, 3000), np.uint8))
    (tmp_path / 'b.png').write_bytes(stock.IMAGE_PATH.read_bytes()[:200])
    out_dir = tmp_path / 'out'
    # The second time, the input directory contains the first call's drawings.
    for _ in range(2):
        results = inferencer(tmp_path, pred_score_thr=0.1, out_dir=out_dir)
        assert list_files(out_dir) == ['predictions.json', *(f'vis/{name}' for name in names)]
        assert list(results['errors']) == ['b.png', 'thin.png']
    file_names = [prediction and prediction['file_name'] for prediction in results['predictions']]
    assert file_names == [*names[:2], None, *names[2:], None]

    entries = read_predictions(out_dir)
    assert {entry['file_name']: entry['image_id'] for entry in entries} == dict(
        zip(names, [1, 2, 4, 5], strict=True)
    )
    best = next(entry for entry in entries if entry['image_id'] == 2)
    expected = inferencer.predict(IMAGE, 0.1).pred_instances
    x, y, width, height = best['bbox']
    assert [x, y, x + width, y + height] == pytest.approx(expected.bboxes[0].tolist(), abs=0.02)
    label = int(expected.labels[0])
    assert (best['category_id'], best['category_name']) == (label + 1, inferencer.classes[label])
    assert np.array_equal(coco_mask.decode(best['segmentation']), expected.masks[0])
    assert (cv2.imread(str(out_dir / 'vis/a.png')) == get_class_color(label)[::-1]).all(2).any()


@pytest.mark.parametrize('suffix', ['.jfif', '.avif', '.GIF', '.jp2', '.ppm', '.webp', '.tif'])
def test_other_formats_are_predicted_and_drawn(tmp_path, suffix):
    Image.fromarray(IMAGE[..., ::-1]).save(tmp_path / f'a{suffix}')
    results = get_inferencer()(tmp_path, pred_score_thr=0.1, out_dir=tmp_path / 'out', return_vis=True)
    assert results['predictions'][0]['names']
    with Image.open(tmp_path / f'out/vis/a{suffix}') as drawing:
        assert np.abs(np.asarray(drawing.convert('RGB'), float) - results['visualization'][0]).mean() < 20


def test_links_are_followed_and_every_other_entry_is_counted(tmp_path, caplog):
    root = write_images(tmp_path / 'photos', 'z/a.png', '.b.png', '.cache/c.png')
    write_images(tmp_path, 'outside/d.png', 'unrelated.png')
    links = {
        'linked': '../outside',
        'alias': 'z',
        'z/cycle': '..',
        'up': '..',
        'broken.png': 'missing',
        'loop': 'loop',
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    (root / 'photo.heic').touch()
    os.mkfifo(root / 'pipe.png')
    results = get_inferencer()(root)
    assert [item['file_name'] for item in results['predictions'] if item] == ['linked/d.png', 'z/a.png']
    assert list(results['errors']) == ['broken.png']
    skipped_names = {path.name for paths in results['skipped'].values() for path in paths}
    assert skipped_names == {'.b.png', '.cache', 'alias', 'cycle', 'up', 'loop', 'photo.heic', 'pipe.png'}
    assert "1 x file with the unsupported suffix '.heic'" in caplog.text


@pytest.mark.parametrize('trailer', [b'', b'\xff\xd9'])
def test_jpeg_that_is_mostly_zeros_fails(tmp_path, trailer):
    content = cv2.imencode('.jpg', cv2.resize(IMAGE, None, fx=4, fy=4))[1].tobytes()
    (tmp_path / 'a.jpg').write_bytes(content[: len(content) // 4].ljust(len(content), b'\0') + trailer)
    results = get_inferencer()(tmp_path)
    assert results['predictions'] == [None] and 'corrupt' in results['errors']['a.jpg']


def test_checkpoints_bit_depth_scales_files_and_arrays(tmp_path):
    checkpoint = StepCheckpoint.load(stock.FORMAT_1 / 'mask_rcnn.pth')
    replace(checkpoint, test_pipeline=set_bit_depth(checkpoint.test_pipeline, 12)).save(tmp_path / 'a.pth')
    # Its own maximum would suggest 10 bits.
    dark_image = IMAGE // 4
    cv2.imwrite(str(tmp_path / 'a.png'), array := dark_image.astype(np.uint16) * 16)
    inferencer = Inferencer(tmp_path / 'a.pth', show_progress=False)
    expected, *predictions = inferencer([dark_image, array, tmp_path / 'a.png'], pred_score_thr=0)[
        'predictions'
    ]
    assert [prediction['scores'] for prediction in predictions] == [expected['scores']] * 2


def test_stream_keeps_no_earlier_result(inferencer, tmp_path):
    references = []
    for result in inferencer.stream([stock.IMAGE_PATH] * 3, out_dir=tmp_path):
        gc.collect()
        assert not any(reference() for reference in references)
        references.append(weakref.ref(result.sample))
    assert len(references) == 3


def test_invalid_arguments_are_rejected(tmp_path):
    inferencer = get_inferencer()
    for arguments, message in (
        (dict(inputs=tmp_path / 'absent'), 'no image or directory'),
        (dict(inputs=tmp_path), 'contains no image'),
        (dict(inputs=IMAGE, pred_score_thr=30), 'between 0 and 1'),
        (dict(inputs=IMAGE, max_detections=0), 'positive integer'),
        (dict(inputs=IMAGE, out_dir=stock.IMAGE_PATH), 'Cannot write'),
    ):
        with pytest.raises(InputError, match=message):
            inferencer(**arguments)
    with pytest.raises(InputError, match='uint8'):
        inferencer.predict(IMAGE / 255)
    with pytest.raises(InputError, match="'gpu' cannot be used"):
        Inferencer(stock.FORMAT_1 / 'yolact.pth', device='gpu')
