import json

import numpy as np
import pytest
from apis.prediction_helpers import IMAGE, get_inferencer, list_files, read_predictions, write_images
from fixtures import stock
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmcis.apis.coco_index import CocoIndex
from mmcis.apis.image_inputs import ImageInputs
from mmcis.checkpoints import StepCheckpoint
from mmcis.datasets.loading import read_annotations
from mmcis.engine.evaluator import StepEvaluator
from mmcis.utils.errors import InputError


def write_coco(directory, images, names=None, **fields):
    """Category ids descend, so that none equals the model's."""
    names = names or get_inferencer().classes
    categories = [dict(id=90 - index, name=name) for index, name in enumerate(names)]
    (directory / 'val.json').write_text(
        json.dumps(dict(info={}, images=images, categories=categories) | fields)
    )
    return directory / 'val.json'


@pytest.mark.parametrize('model', ['mask_rcnn', 'yolact'])
def test_pycocotools_gives_the_ap_that_mmcis_reports(tmp_path, model):
    inferencer, images, annotations = get_inferencer(model), [], []
    for image_id, pixels in {31: IMAGE, 7: IMAGE[::-1], 12: IMAGE[:, ::-1]}.items():
        Image.fromarray(pixels[..., ::-1]).save(tmp_path / f'{image_id}.png')
        images.append(
            dict(id=image_id, file_name=f'{image_id}.png', height=len(pixels), width=pixels.shape[1])
        )
        # The ground truth includes detections with low scores, which the default threshold would drop.
        [prediction] = inferencer(pixels.copy(), pred_score_thr=0.05)['predictions']
        for label, mask in list(zip(prediction['labels'], prediction['masks'], strict=True))[::3]:
            if area := int(coco_mask.area(mask)):
                fields = dict(category_id=90 - label, segmentation=mask, area=area, iscrowd=0)
                annotations.append(dict(id=len(annotations) + 1, image_id=image_id, **fields))
    ann_file = write_coco(tmp_path, images, inferencer.classes, annotations=annotations)
    inferencer(tmp_path, ann_file=ann_file, out_dir=tmp_path / 'out')
    ground_truth = COCO(ann_file)
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(read_predictions(tmp_path / 'out')), 'segm')
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    checkpoint = StepCheckpoint.load(stock.FORMAT_1 / f'{model}.pth')
    evaluator = StepEvaluator(
        read_annotations(dict(data_root=tmp_path, ann_file='val.json')),
        dict(dataset=dict(pipeline=checkpoint.test_pipeline)),
    )
    expected_ap = evaluator.evaluate(checkpoint.build())['segm_mAP']['all']
    assert 0.1 < expected_ap < 1 and evaluation.stats[0] == pytest.approx(expected_ap)


@pytest.mark.parametrize(
    ('references', 'source', 'expected'),
    [
        (['a.png', 'night/a.png'], 'images', {'a.png': 0, 'night/a.png': 1}),
        (['a.png', 'night/a.png'], 'images/night', {'a.png': 1}),
        (['a.png', 'night/a.png'], 'images/night/a.png', {'a.png': 1}),
        (['a.png', 'night/a.png'], '.', {'images/a.png': 0, 'images/night/a.png': 1}),
        (['C:\\set\\night\\a.png', 'C:\\set\\a.png'], 'images', {'a.png': 1, 'night/a.png': 0}),
        (['a.png'], 'images', {'a.png': 0}),
        (['/data/upload/s%C3%BCd%201.png?token=1'], 'images', {'süd 1.png': 0}),
        (['b.png'], 'images', 'does not list these images'),
        (['a.png'], 'images/süd 1.png', 'does not list these images'),
        (['left/a.png', 'right/a.png'], 'images', r'left/a.png \(id 0\)\n.*right/a.png'),
        (['a.png', 'a.png'], 'images/a.png', 'is ambiguous'),
        (['c.png'], '.', r'c.png is ambiguous.*\n.*old/images/c.png\n.*train/c.png\n.*val/c.png'),
        (['train/c.png', 'val/c.png'], '.', {'train/c.png': 0, 'val/c.png': 1}),
        (['val/c.png'], '.', {'val/c.png': 0}),
    ],
)
def test_images_are_matched_by_trailing_path(tmp_path, references, source, expected):
    write_images(
        tmp_path, 'images/a.png', 'images/night/a.png', 'images/süd 1.png', 'train/c.png', 'val/c.png'
    )
    write_images(tmp_path, 'old/images/c.png')
    index = CocoIndex(write_coco(tmp_path, [dict(id=i, file_name=name) for i, name in enumerate(references)]))
    images = ImageInputs(tmp_path / source, lambda *_: False).images
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            index.match_images(images)
    else:
        assert {name: entry.id for name, entry in index.match_images(images).items()} == expected


def test_classes_are_matched_by_name(tmp_path):
    names = ['wheel', 'Traffic_Light', 'wheel', 'a', 'other']
    index = CocoIndex(write_coco(tmp_path, [], names, annotations=[dict(category_id=88)]))
    assert index.match_classes(['A', 'a', 'traffic light', 'wheel']) == {
        'a': 87,
        'traffic light': 89,
        'wheel': 88,
    }
    with pytest.raises(InputError, match='no category that the model predicts'):
        index.match_classes(['door'])


def test_what_the_file_and_the_inputs_do_not_share_is_reported(tmp_path, caplog):
    inferencer = get_inferencer()
    [prediction] = inferencer(IMAGE, pred_score_thr=0)['predictions']
    photos = write_images(tmp_path / 'photos', 'a.png', 'resized.png', 'unlisted.png')
    images = [dict(id=name, file_name=f'{name}.png') for name in ('a', 'resized', 'missing')]
    images[1] |= dict(height=11, width=13)
    ann_file = write_coco(tmp_path, images, prediction['names'][:1])
    results = inferencer(photos, ann_file=ann_file, pred_score_thr=0, out_dir=tmp_path / 'out')
    assert 'not 13 x 11' in results['errors']['resized.png']
    assert list_files(tmp_path / 'out/vis') == ['a.png']
    ids = [(entry['image_id'], entry['category_id']) for entry in read_predictions(tmp_path / 'out')]
    assert ids == [('a', 90)] * prediction['names'].count(prediction['names'][0])
    assert all(text in caplog.text for text in ('unlisted.png', 'missing.png', 'predictions.json omits'))


@pytest.mark.parametrize('frame', ['upright', 'stored', 'stretched'])
def test_masks_of_a_rotated_photo_are_in_the_frame_of_the_annotations(tmp_path, frame):
    inferencer, upright = get_inferencer(), IMAGE[:, : IMAGE.shape[0] * 3 // 4].copy()
    stored, exif = np.rot90(upright).copy(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(stored[..., ::-1]).save(tmp_path / 'a.png', exif=exif)
    height, width = (upright if frame == 'upright' else stored).shape[:2]
    images = [dict(id=1, file_name='a.png', height=height, width=width)]
    ann_file = write_coco(tmp_path, images, info=dict(contributor='Label Studio' * (frame == 'stretched')))
    inferencer(tmp_path, ann_file=ann_file, pred_score_thr=0, max_detections=1, out_dir=tmp_path / 'out')
    [entry] = read_predictions(tmp_path / 'out')
    expected = inferencer.predict(stored if frame == 'stored' else upright, 0, 1).pred_instances
    expected_mask = Image.fromarray(expected.masks[0].numpy())
    assert expected.masks[0].any()
    assert np.mean(coco_mask.decode(entry['segmentation']) != expected_mask.resize((width, height))) < 0.005
    assert entry['bbox'][0] == pytest.approx(
        float(expected.bboxes[0, 0]) * width / expected_mask.width, abs=0.01
    )


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        (None, 'Cannot read --ann-file'),
        ('[]', 'no list `images`'),
        ('{"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}]}', 'both have the id 1'),
    ],
)
def test_invalid_file_is_rejected_before_anything_is_written(tmp_path, content, message):
    if content:
        (tmp_path / 'val.json').write_text(content)
    with pytest.raises(InputError, match=message):
        get_inferencer()(stock.IMAGE_PATH, ann_file=tmp_path / 'val.json', out_dir=tmp_path / 'out')
    assert not (tmp_path / 'out').exists()
