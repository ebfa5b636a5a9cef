import json
import random
import re
import shutil

import pytest
from exports import (
    BUG,
    CAT,
    CAT_ROW,
    HEIGHT,
    NAMES,
    SPLITS,
    WRITERS,
    build_coco,
    list_areas,
    read_export,
    write_cvat_coco,
    write_cvat_xml,
    write_cvat_yolo,
    write_file,
    write_image,
    write_labelme,
    write_roboflow_coco,
    write_roboflow_yolo,
    write_zip,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from mmcis.cli.main import main
from mmcis.datasets.checks import check_data
from mmcis.datasets.conversion import convert_to_coco
from mmcis.utils.errors import InputError

TRAIN_AREAS = {'a.png': [('cat', 128), ('grüne Wanze', 180)], 'b é.png': [('grüne Wanze', 180)], 'c.png': []}
NUM_MUTATIONS = 40
COORDINATES = st.integers(0, 10 * HEIGHT).map(lambda value: value / 10)
POLYGONS = st.lists(st.tuples(COORDINATES, COORDINATES), min_size=3, max_size=8).map(
    lambda points: list(sum(points, ()))
)


@pytest.mark.parametrize('is_zipped', [False, True])
@pytest.mark.parametrize('write_export', WRITERS)
def test_export_is_read_with_its_splits(write_export, is_zipped, tmp_path):
    path = tmp_path / 'export'
    write_export(path, SPLITS)
    if is_zipped:
        path = write_zip(path, prefix='my export/')
        shutil.rmtree(tmp_path / 'export')
    train, val = read_export(path), read_export(path, split='valid')
    check_data(train, val)
    assert (list_areas(train), list_areas(val)) == (TRAIN_AREAS, {'d.png': [('cat', 128)]})
    with pytest.raises(InputError, match="no split 'test', only 'train' and 'val'"):
        read_export(path, split='test')


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(NAMES), POLYGONS), max_size=4, unique_by=str))
def test_every_format_gives_identical_masks(tmp_path_factory, objects):
    results = []
    for write_export in WRITERS:
        root = tmp_path_factory.mktemp('export')
        write_export(root, {'train': {'a': [*objects, CAT]}})
        results.append([(item.name, item.to_rle()) for item in read_export(root).images[0].instances])
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize('encoding', ['utf-8-sig', 'utf-16'])
@pytest.mark.parametrize('write_export', WRITERS)
def test_line_endings_and_byte_order_mark_have_no_effect(write_export, encoding, tmp_path):
    write_export(tmp_path, SPLITS)
    for path in tmp_path.rglob('*.*'):
        if path.suffix != '.png':
            text = (
                path.read_text('utf-8')
                .replace('\n', ' \r\n')
                .replace('"utf-8"', f'"{encoding.removesuffix("-sig")}"')
            )
            path.write_bytes(text.encode(encoding))
    assert list_areas(read_export(tmp_path)) == TRAIN_AREAS


@pytest.mark.parametrize(
    'write_export', [write_cvat_coco, write_roboflow_yolo, write_cvat_yolo, write_labelme, write_cvat_xml]
)
def test_export_without_images_uses_image_directory(write_export, tmp_path):
    write_export(tmp_path / 'export', {'train': {'a': [CAT]}, 'valid': {'d': [BUG]}})
    (tmp_path / 'photos').mkdir()
    for path in list((tmp_path / 'export').rglob('*.png')):
        path.rename(tmp_path / 'photos' / path.name)
    archive = write_zip(tmp_path / 'export')
    train, val = (read_export(archive, tmp_path / 'photos', split=split) for split in ('train', 'val'))
    check_data(train, val)
    assert (list_areas(train), list_areas(val)) == (
        {'a.png': [('cat', 128)]},
        {'d.png': [('grüne Wanze', 180)]},
    )
    with pytest.raises(InputError, match=r'image directory|missing|does not exist'):
        convert_to_coco(archive, None, tmp_path / 'labels.json')


def test_label_studio_exports(tmp_path):
    write_file(tmp_path / 'coco/result.json', build_coco({'0a1b2c3d-a': [CAT]}, prefix='images\\'))
    write_image(tmp_path / 'coco/images/0a1b2c3d-a.png')
    assert list_areas(read_export(write_zip(tmp_path / 'coco'))) == {'images/0a1b2c3d-a.png': [('cat', 128)]}
    write_file(tmp_path / 'yolo/classes.txt', 'cat\n')
    write_file(tmp_path / 'yolo/notes.json', {'categories': [{'id': 0, 'name': 'cat'}], 'info': {}})
    write_file(tmp_path / 'yolo/labels/0a1b2c3d-a.txt', CAT_ROW)
    photos = write_image(tmp_path / 'photos/a.png').parent
    assert list_areas(read_export(write_zip(tmp_path / 'yolo'), photos)) == {'a.png': [('cat', 128)]}


def test_convert_command_selects_split(tmp_path, monkeypatch):
    write_roboflow_yolo(tmp_path / 'export', SPLITS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        'sys.argv', ['mmcis', 'convert', 'export', '.', '--split', 'val', '--out', 'out.json']
    )
    main()
    assert list_areas(read_export(tmp_path / 'out.json', tmp_path)) == {
        'export/valid/images/d.png': [('cat', 128)]
    }


@pytest.mark.parametrize(
    ('write_export', 'name'),
    [
        (write_roboflow_coco, 'train/_annotations.coco.json'),
        (write_cvat_coco, 'annotations/instances_Train.json'),
        (write_roboflow_yolo, 'data.yaml'),
    ],
)
def test_empty_training_file_is_named(write_export, name, tmp_path):
    write_export(tmp_path, SPLITS)
    write_file(tmp_path / name, '')
    with pytest.raises(InputError, match=f'{name}: '):
        read_export(tmp_path)


@pytest.mark.parametrize('write_export', WRITERS)
def test_mutated_export_is_read_or_rejected_without_crash(write_export, tmp_path):
    write_export(tmp_path, SPLITS)
    generator, num_rejected = random.Random(0), 0
    paths = [path for path in sorted(tmp_path.rglob('*.*')) if path.suffix != '.png' and path.stat().st_size]
    for _ in range(NUM_MUTATIONS):
        path = generator.choice(paths)
        original = path.read_text('utf-8')
        start, end = generator.choice([match.span() for match in re.finditer(r'"[^"]*"|[\w./]+', original)])
        value = generator.choice(
            ['', '[]', '{}', 'null', '""', '"/"', '-1', '1e999', '"nan"', 'true', '\0', '..', 'x' * 300]
        )
        path.write_text(original[:start] + value + original[end:], 'utf-8')
        try:
            check_data(read_export(tmp_path), read_export(tmp_path, split='val'))
        except InputError:
            num_rejected += 1
        path.write_text(original, 'utf-8')
    assert num_rejected > 0
    # The mutations caused the rejections.
    check_data(read_export(tmp_path), read_export(tmp_path, split='val'))


def test_ambiguous_directory_is_rejected(tmp_path):
    for name in ('labels.json', 'labels_old.json'):
        write_file(tmp_path / name, build_coco({'a': [CAT]}))
    with pytest.raises(InputError, match=r'(?s)several sets.*labels\.json.*labels_old\.json'):
        read_export(tmp_path)


@pytest.mark.parametrize(
    ('name', 'content', 'expected'),
    [
        ('a.xml', '<annotation><object/></annotation>', 'Pascal VOC XML'),
        ('a.json', {'a.png1': {'regions': [{'shape_attributes': {}}]}}, 'VGG Image Annotator'),
        ('a.json', [{'annotations': [{'result': [{'from_name': 'label'}]}]}], 'Label Studio JSON'),
        ('a.json', {'categories': {}, 'items': [{'annotations': []}]}, 'Datumaro JSON'),
        ('a.json', [{'image_id': 1, 'score': 0.5}], 'detection results'),
        ('a.json', [{'tags': [], 'shapes': [], 'tracks': []}], 'CVAT backup'),
        ('a.txt', CAT_ROW, 'YOLO rows without class names'),
        ('a.csv', 'filename,xmin', 'CSV'),
        ('a.tar.gz', b'\x1f\x8b\x08', 'tar or compressed archive'),
        ('a.xlsx', b'PK\x03\x04', 'Excel'),
    ],
)
def test_unsupported_format_is_named(name, content, expected, tmp_path):
    path = write_file(tmp_path / 'export' / name, content)
    for source in (path, path.parent, write_zip(path.parent)):
        with pytest.raises(InputError, match=f'mmcis does not read: .*{expected}'):
            read_export(source)


def test_image_as_annotations_is_rejected(tmp_path):
    for path in (write_image(tmp_path / 'a.png'), tmp_path):
        with pytest.raises(InputError, match='mmcis reads COCO JSON, YOLO'):
            read_export(path)


@pytest.mark.parametrize('case', ['yolo', 'labelme'])
def test_input_cases(real_data, case):
    expected = json.loads((real_data / 'input_cases' / case / 'expected.json').read_bytes())
    annotations = read_export(real_data / 'input_cases' / case / expected['arguments'][0])
    assert set(annotations.classes) == set(expected['classes'])
    for name, counts in expected['classes'].items():
        areas = [
            area
            for pairs in list_areas(annotations).values()
            for key, area in pairs
            if key == name and area > 0
        ]
        assert {'instances': len(areas), 'pixels': sum(areas)} == counts
