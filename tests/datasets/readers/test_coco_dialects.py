"""The particularities of the COCO files that labeling tools write."""

import unicodedata

import numpy as np
import pytest
from PIL import ExifTags, Image

from mmcis.datasets.checks import check_data
from mmcis.datasets.readers.collector import BOX_ONLY, IGNORE_FLAG
from mmcis.utils.errors import InputError

RLE = {'size': [30, 40], 'counts': [32, 5, 1163]}


def list_instances(image):
    return [(instance.name, instance.bbox, instance.crowd) for instance in image.instances]


def set_cat_masks(coco, num_crowds, num_objects, **crowd_fields):
    cat = coco['annotations'].pop(0)
    coco['annotations'] += [{**cat, 'iscrowd': 1, 'segmentation': RLE, **crowd_fields}] * num_crowds
    coco['annotations'] += [cat] * num_objects


def count_cats(annotations):
    """Return the numbers of objects and of ignored regions."""
    flags = [instance.crowd for instance in annotations.images[0].instances if instance.name == 'cat']
    return flags.count(False), flags.count(True)


@pytest.mark.parametrize('num_objects', [0, 20])
@pytest.mark.parametrize('marker', ['attributes', 'licenses'])
def test_datumaro_masks_are_objects(coco, read_coco, marker, num_objects):
    set_cat_masks(
        coco, 2, num_objects, **({'attributes': {'occluded': False}} if marker == 'attributes' else {})
    )
    if marker == 'licenses':
        coco['licenses'] = [{'name': '', 'id': 0, 'url': ''}]
    annotations = read_coco(coco)
    assert count_cats(annotations) == (2 + num_objects, 0)
    assert list(annotations.repaired.values()) == [2]
    assert count_cats(read_coco(coco, crowds='regions')) == (num_objects, 2)


def test_cvat_crowd_attribute_marks_a_crowd(coco, read_coco):
    set_cat_masks(coco, 1, 5, attributes={'occluded': False, 'is_crowd': True})
    assert count_cats(read_coco(coco)) == (5, 1)


@pytest.mark.parametrize(('num_crowds', 'num_objects'), [(1, 1), (1, 5), (3, 9)])
def test_rare_crowds_are_ignored_regions(coco, read_coco, num_crowds, num_objects):
    set_cat_masks(coco, num_crowds, num_objects)
    assert count_cats(read_coco(coco)) == (num_objects, num_crowds)


@pytest.mark.parametrize(('num_crowds', 'num_objects'), [(1, 0), (2, 4), (9, 1)])
def test_frequent_crowds_need_crowds_option(coco, read_coco, num_crowds, num_objects):
    set_cat_masks(coco, num_crowds, num_objects)
    total = num_crowds + num_objects
    with pytest.raises(InputError, match=f"{num_crowds} of {total} masks of 'cat' have iscrowd=1.*--crowds"):
        read_coco(coco)
    assert count_cats(read_coco(coco, crowds='objects')) == (total, 0)
    assert count_cats(read_coco(coco, crowds='regions')) == (num_objects, num_crowds)


@pytest.mark.parametrize('crowds', ['auto', 'objects'])
@pytest.mark.parametrize(
    ('fields', 'reason'),
    [
        ({'segmentation': []}, BOX_ONLY),
        ({'segmentation': [[]]}, BOX_ONLY),
        ({'segmentation': None}, BOX_ONLY),
        ({'segmentation': [[4, 2, 20, 10]]}, BOX_ONLY),
        ({'segmentation': [], 'iscrowd': 1}, BOX_ONLY),
        ({'segmentation': [], 'bbox': ['4', '2', '16', '8']}, BOX_ONLY),
        ({'segmentation': [], 'bbox': [8, -2, 8, 16], 'attributes': {'rotation': 90.0}}, BOX_ONLY),
        ({'isbbox': True}, BOX_ONLY),
        ({'ignore': 1}, IGNORE_FLAG),
        ({'ignore': True}, IGNORE_FLAG),
    ],
)
def test_box_only_and_ignore_annotations_are_ignored_regions(coco, read_coco, fields, reason, crowds):
    coco['annotations'][0].update({'bbox': [4, 2, 16, 8], **fields})
    annotations = read_coco(coco, crowds=crowds)
    assert list_instances(annotations.images[0])[0] == ('cat', (4, 2, 20, 10), True)
    assert (annotations.classes, annotations.count_ignored()) == (('dog',), {reason: 1})
    assert annotations.format_notes()[-1] == 'Classes with only ignored regions: cat'


def test_ignored_region_changes_label_digest_but_not_fingerprint(coco, read_coco):
    before = read_coco(coco)
    coco['annotations'].append({**coco['annotations'][0], 'ignore': 1})
    after = read_coco(coco)
    assert after.compute_fingerprint() == before.compute_fingerprint()
    digests = [[image.compute_label_digest() for image in split.images] for split in (before, after)]
    assert digests[0][0] != digests[1][0] and digests[0][1] == digests[1][1]


@pytest.mark.parametrize('fields', [{}, {'category_id': None}, {'category_id': ''}])
def test_region_without_class_is_skipped_and_image_is_not_negative(coco, read_coco, fields):
    del coco['annotations'][2]['category_id']
    coco['annotations'][2].update(fields)
    annotations = read_coco(coco)
    assert list(annotations.skipped.values()) == [1]
    assert (annotations.images[1].instances, annotations.images[1].is_negative) == ([], False)


@pytest.mark.parametrize('name', ['__background__', '_background_', '_BACKGROUND_'])
def test_background_label_is_skipped(coco, read_coco, name):
    coco['categories'][0]['name'] = name
    annotations = read_coco(coco)
    assert (annotations.categories, len(annotations.images[0].instances)) == (('dog',), 1)


def test_ignore_label_applies_to_every_class(coco, read_coco):
    coco['categories'].append({'id': 0, 'name': '__ignore__'})
    coco['annotations'].append({**coco['annotations'][0], 'image_id': 2, 'category_id': 0})
    annotations = read_coco(coco)
    assert annotations.categories == ('cat', 'dog')
    assert list_instances(annotations.images[1])[1:] == [
        (name, (4, 2, 20, 10), True) for name in ('cat', 'dog')
    ]


@pytest.mark.parametrize(
    'names',
    [
        ('star', 'Star '),
        ('star', 'star\u200b'),
        ('left door', 'left_door'),
        ('t-shirt', 'Tshirt'),
        ('class 1', 'class1'),
    ],
)
def test_two_spellings_of_a_class_are_rejected(coco, read_coco, names):
    coco['categories'][0]['name'], coco['categories'][1]['name'] = names
    with pytest.raises(InputError, match='differ only in case or spacing'):
        read_coco(coco)


@pytest.mark.parametrize('names', [('A', 'A-'), ('1', '-1'), ('1-2', '12'), ('background', 'ignore')])
def test_distinct_names_are_classes(coco, read_coco, names):
    coco['categories'][0]['name'], coco['categories'][1]['name'] = names
    assert read_coco(coco).classes == names


@pytest.mark.parametrize(
    ('fields', 'file_name'),
    [
        ({'file_name': 'a.png', 'path': '/datasets/pets/night/a.png'}, 'night/a.png'),
        ({'file_name': 'a.png', 'path': 'D:\\pets\\night\\a.png'}, 'night/a.png'),
        ({'file_name': 'a.png', 'path': '/datasets/pets/a.png'}, 'a.png'),
        ({'file_name': '/home/user/pets/night/a.png'}, 'night/a.png'),
        ({'coco_url': 'http://example.org/val2017/c.png'}, 'c.png'),
        (
            {'file_name': 'COCO_val2014_c.png', 'coco_url': 'http://example.org/val2017/c.png'},
            'val2017/c.png',
        ),
        ({'file_name': 'my%20d%C3%B6g.png'}, 'my dög.png'),
        ({'file_name': 'my%20dog.png'}, 'my%20dog.png'),
        ({'file_name': 'dög.png'}, unicodedata.normalize('NFD', 'dög.png')),
        ({'file_name': '/data/local-files/?d=pets%2Fnight%2Fa.png'}, 'night/a.png'),
        ({'file_name': 'https://example.org/pets/c.png?signature=a/b'}, 'c.png'),
        ({'file_name': '../../media/upload/3/0a1b2c3d-c.png'}, 'c.png'),
    ],
)
def test_image_is_found_from_its_reference(coco, read_coco, tmp_path, fields, file_name):
    (tmp_path / file_name).parent.mkdir(exist_ok=True)
    (tmp_path / file_name).touch()
    coco['images'][0] = {'id': 1, 'width': 40, 'height': 30, **fields}
    image = read_coco(coco).images[0]
    assert (image.file_name, image.path) == (file_name, str(tmp_path / file_name))


def test_missing_image_does_not_resolve_to_another_entrys_file(coco, read_coco):
    for image, path in zip(coco['images'], ['/pets/a.png', '/pets/night/a.png'], strict=True):
        image.update(file_name='a.png', path=path)
    with pytest.raises(InputError, match=r'(?s)1 of 2 images are missing.*night/a\.png'):
        check_data(read_coco(coco), None)


@pytest.mark.parametrize('orientation', range(1, 9))
def test_label_studio_polygons_are_read_in_upright_image(coco, read_coco, tmp_path, orientation):
    width, height = (30, 40) if orientation > 4 else (40, 30)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new('RGB', (width, height)).save(tmp_path / 'a.jpg', exif=exif)
    coco['info'] = {'contributor': 'Label Studio'}
    coco['images'][0].update(file_name='a.jpg', width=width, height=height)
    for entry in coco['annotations'][:2]:
        relative = np.reshape(entry['segmentation'], (-1, 2)) / (40, 30)
        entry['segmentation'] = [(relative * (width, height)).ravel().tolist()]
    image = read_coco(coco).images[0]
    assert (image.width, image.height) == (40, 30)
    assert list_instances(image) == [('cat', (4, 2, 20, 10), False), ('dog', (24, 10, 34, 28), False)]
