import json

import cv2
import numpy as np
import pytest
from apis.prediction_helpers import IMAGE, get_inferencer, list_files, write_images
from exports import read_export
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask

from mmcis.apis.image_inputs import InputImage
from mmcis.apis.label_files import LABEL_FORMATS, LabelWriter
from mmcis.datasets.checks import check_data
from mmcis.structures.rle import encode_mask
from mmcis.utils.errors import InputError
from mmcis.utils.output_directory import OutputDirectory

LABEL_FILES = {'coco': 'annotations.json', 'labelme': 'images/a.json', 'yolo': 'labels/train/a.txt'}


def predict(inputs, out_dir, label_format):
    return get_inferencer()(
        inputs, out_dir=out_dir, label_format=label_format, pred_score_thr=0, max_detections=5
    )


def assert_reads_back(image, prediction):
    expected = [
        pair for pair in zip(prediction['names'], prediction['masks'], strict=True) if coco_mask.area(pair[1])
    ]
    assert [instance.name for instance in image.instances] == [name for name, _ in expected] != []
    for instance, (_, rle) in zip(image.instances, expected, strict=True):
        assert coco_mask.iou([instance.to_rle()], [rle], [0])[0, 0] >= 0.95


@pytest.mark.parametrize('label_format', LABEL_FORMATS)
def test_predictions_read_back(label_format, tmp_path):
    photos, exif = write_images(tmp_path / 'photos', 'a.png', 'day 1/a.png'), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(IMAGE[:-9, :, ::-1]).save(photos / 'rotated.jpg', exif=exif)
    predictions = predict(photos, tmp_path / 'out', label_format)['predictions']
    for annotations in (read_export(tmp_path / 'out'), read_export(tmp_path / 'out', photos)):
        check_data(annotations, None)
        for image, prediction in zip(annotations.images, predictions, strict=True):
            assert image.file_name == prediction['file_name']
            assert_reads_back(image, prediction)


@pytest.mark.parametrize('label_format', LABEL_FORMATS)
def test_unusual_names_and_masks_read_back(label_format, tmp_path):
    classes = ['no', '010', 'a: b # c', 'it\'s "x"', '猫', 'unused']
    names = [
        'a.jpg',
        'a.png',
        'A.bmp',
        'a_2.png',
        '.b.png',
        'c',
        'images/d.png',
        'classes.png',
        'e\\f.png',
        '%41 ?é.png',
    ]
    source, generator = write_images(tmp_path, 'source.png') / 'source.png', np.random.default_rng(0)
    images = [*(InputImage(source, name) for name in names), InputImage(IMAGE, '0.jpg')]
    writer, size, predictions = LabelWriter(label_format, images, classes), IMAGE.shape[:2], []
    with OutputDirectory(tmp_path / 'out') as output:
        for index, image in enumerate(images):
            noise = cv2.resize(generator.random((9, 9)), size[::-1])
            masks = [noise > 0.4, noise > 0.7, noise == noise.max()]
            predictions.append({'names': [classes[index % 5]] * 3, 'masks': list(map(encode_mask, masks))})
            writer.write_image(output, image, size, predictions[-1])
        writer.write_index(output)
    annotations = read_export(tmp_path / 'out')
    check_data(annotations, None)
    file_names = [
        'a.jpg',
        'a_2.png',
        'A_3.bmp',
        'a_2_2.png',
        '_.b.png',
        'c.jpg',
        'images_/d.png',
        'classes.png',
        'e_f.png',
        '%41 ?é.png',
        '0.png',
    ]
    records = {image.file_name: image for image in annotations.images}
    assert sorted(records) == sorted(file_names)
    for file_name, prediction in zip(file_names, predictions, strict=True):
        assert_reads_back(records[file_name], prediction)


@pytest.mark.parametrize('label_format', LABEL_FORMATS)
def test_corrected_labels_are_kept_with_their_images(label_format, tmp_path):
    photos, out_dir = write_images(tmp_path / 'photos', 'a.png', 'b.png'), tmp_path / 'out'
    predict(photos, out_dir, label_format)
    corrected_path = out_dir / LABEL_FILES[label_format]
    corrected_path.write_text(corrected := corrected_path.read_text() + '\n')
    label_files = [name for name in list_files(out_dir) if not name.startswith('vis/')]
    for other_format in LABEL_FORMATS:
        with pytest.raises(InputError, match=f'{corrected_path.name} has been modified'):
            predict(photos / 'b.png', out_dir, other_format)
    predict(photos / 'b.png', out_dir, None)
    assert set(label_files) <= set(list_files(out_dir))
    assert corrected_path.read_text() == corrected


def test_second_run_replaces_uncorrected_labels(tmp_path):
    photos, out_dir = write_images(tmp_path / 'photos', 'a.png', 'b.png'), tmp_path / 'out'
    predict(photos, out_dir, 'yolo')
    predict(photos / 'b.png', out_dir, 'labelme')
    assert list_files(out_dir) == ['images/b.json', 'images/b.png', 'predictions.json', 'vis/b.png']


def test_images_in_output_directory_are_labeled_in_place(tmp_path):
    photos = write_images(tmp_path / 'images', 'a.png', 'b.png')
    (photos / 'b.json').write_text('mine')
    with pytest.raises(InputError, match=r'b\.json was not written by mmcis'):
        predict(photos, tmp_path, 'labelme')
    for _ in range(2):
        predict(photos / 'a.png', tmp_path, 'labelme')
    assert json.loads((photos / 'a.json').read_text())['imagePath'] == 'a.png'
    assert list_files(photos) == ['a.json', 'a.png', 'b.json', 'b.png']
