import copy
import json
import unicodedata

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from mmcis.datasets.loading import read_annotations
from mmcis.datasets.masks import parse_mask
from mmcis.datasets.readers import coco as reader
from mmcis.datasets.readers import collector
from mmcis.utils.errors import InputError

CAT, DOG = ('cat', (4, 2, 20, 10), 128, False), ('dog', (24, 10, 34, 28), 180, False)
CLEAN = (('cat', 'dog'), [[CAT, DOG], [DOG]])
reuses_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)


def summarize(annotations):
    objects = [[(i.name, i.bbox, i.area, i.crowd) for i in image.instances] for image in annotations.images]
    return annotations.classes, objects


def map_ids(coco, entry_type, get_new_id):
    for entry in coco[{'image': 'images', 'category': 'categories'}[entry_type]]:
        entry['id'] = get_new_id(entry['id'])
    for entry in coco['annotations']:
        entry[f'{entry_type}_id'] = get_new_id(entry[f'{entry_type}_id'])


def update_entries(entries, **fields):
    for entry in entries:
        entry.update(fields)


def map_polygons(coco, change):
    for entry in coco['annotations']:
        entry['segmentation'] = change(entry['segmentation'][0])


EQUIVALENT_CHANGES = {
    'nothing': lambda c: None,
    'annotation ids repeat at 0': lambda c: update_entries(c['annotations'], id=0),
    'image ids from 0': lambda c: map_ids(c, 'image', lambda n: n - 1),
    'image ids as strings': lambda c: map_ids(c, 'image', 'photo {}'.format),
    'category ids as strings': lambda c: map_ids(c, 'category', 'c{}'.format),
    'category ids as digits': lambda c: map_ids(c, 'category', str),
    'category ids as floats': lambda c: map_ids(c, 'category', float),
    'id as strings on one side': lambda c: c['images'][0].update(id='1'),
    'categories out of order': lambda c: c['categories'].reverse(),
    'unused category with a real name': lambda c: c['categories'].insert(0, {'id': 0, 'name': 'dog'}),
    'unused category without a name': lambda c: c['categories'].append({'id': 7}),
    'entries listed twice': lambda c: c.update(images=c['images'] * 2, categories=c['categories'] * 2),
    'wrong area and box': lambda c: update_entries(c['annotations'], area=0, bbox=[9, 9, 0, 0]),
    'iscrowd as strings': lambda c: update_entries(c['annotations'], iscrowd='0'),
    'iscrowd null': lambda c: update_entries(c['annotations'], iscrowd=None),
    'sizes as strings': lambda c: update_entries(c['images'], width='40', height=30.0),
    'no sizes': lambda c: update_entries(c['images'], width=None, height=0),
    "another machine's paths": lambda c: c['images'][0].update(file_name='C:\\upload\\a.png'),
    'polygon without outer list': lambda c: map_polygons(c, list),
    'points as pairs': lambda c: map_polygons(c, lambda p: [np.reshape(p, (-1, 2)).tolist()]),
    'coordinates as strings': lambda c: map_polygons(c, lambda p: [list(map(str, p))]),
}


@pytest.mark.parametrize('change', EQUIVALENT_CHANGES)
def test_equivalent_file_reads_as_clean_file(coco, read_coco, change):
    clean = read_coco(coco).compute_fingerprint()
    EQUIVALENT_CHANGES[change](coco)
    annotations = read_coco(coco)
    assert summarize(annotations) == CLEAN
    assert annotations.skipped == {}
    assert annotations.compute_fingerprint() == clean


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
def test_class_names_in_any_encoding(coco, read_coco, encoding):
    coco['categories'][0]['name'] = '猫, кошка'
    coco['categories'][1]['name'] = unicodedata.normalize('NFD', 'Kätzchen')
    assert read_coco(json.dumps(coco, ensure_ascii=False).encode(encoding)).classes == (
        '猫, кошка',
        'Kätzchen',
    )


def test_skipped_annotations_are_counted(coco, read_coco):
    cat = coco['annotations'][0]
    degenerate = [[], [1, 1], [1, 1, 9, 9], [1, 1, 9, 9, 1, 9, 4], [1, 1, 9, 9, None, 9]]
    empty = [[5, 5, 5, 5, 5, 5], [1, 3, 9, 3, 20, 3], [50, 50, 90, 50, 90, 90]]
    coco['annotations'] += [
        *({**cat, 'segmentation': [polygon]} for polygon in degenerate + empty),
        {**cat, 'segmentation': {'size': [30, 40], 'counts': [1200]}},
        {**cat, 'segmentation': []},
        {**cat, 'image_id': 9},
        {**cat, 'category_id': 9},
    ]
    cat['segmentation'] = degenerate + cat['segmentation']
    annotations = read_coco(coco)
    assert summarize(annotations) == CLEAN
    assert annotations.skipped == {
        collector.DEGENERATE_PART: 5,
        collector.EMPTY_MASK: 9,
        collector.NO_MASK: 1,
        reader.UNKNOWN_IMAGE: 1,
        reader.UNKNOWN_CATEGORY: 1,
    }


def test_crowds_define_no_class_and_empty_images_are_kept(coco, read_coco):
    del coco['annotations'][2]
    coco['annotations'][0].update(iscrowd=1, segmentation={'size': [30, 40], 'counts': [32, 5, 1163]})
    assert summarize(read_coco(coco, crowds='regions')) == (
        ('dog',),
        [[('cat', (1, 2, 2, 7), 5, True), DOG], []],
    )


def set_rle(**fields):
    return lambda c: c['annotations'][1].update(segmentation={'size': [30, 40], **fields})


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (lambda c: c['images'][1].update(id=1), r'image id 1 refers to both .*a\.png.*b\.png'),
        (lambda c: c['categories'].append({'id': 2, 'name': 'cow'}), "id 2 refers to both 'cat' and 'cow'"),
        (lambda c: c.pop('categories'), 'no list `categories`'),
        (lambda c: c['images'][1].pop('file_name'), r'images\[1\] has no `file_name`'),
        (lambda c: c['images'][1].update(width=40.5), r'images\[1\] has `width` 40.5'),
        (lambda c: c['annotations'][2].update(iscrowd='maybe'), r"annotations\[2\] has `iscrowd` 'maybe'"),
        (lambda c: c['annotations'].clear(), 'no annotations'),
        (lambda c: update_entries(c['annotations'], segmentation=[]), 'Boxes are not enough'),
        (lambda c: map_polygons(c, lambda p: [[v / 100 for v in p]]), 'must be in pixels'),
        (lambda c: map_polygons(c, str), 'neither polygons nor RLE'),
        (set_rle(counts=[5, 5]), r"annotations\[1\], a 'dog' in .*a\.png: the runs of its RLE do not sum"),
        (set_rle(counts='55'), 'do not sum'),
        (set_rle(counts=[1300, -100]), 'do not sum'),
        (set_rle(counts='5P'), 'neither polygons nor RLE'),
        (set_rle(counts=[600, 600], size=[40, 30]), 'RLE is for 30 x 40 pixels, but its image is 40 x 30'),
    ],
)
def test_invalid_file_is_rejected_with_cause(coco, read_coco, change, message):
    change(coco)
    with pytest.raises(InputError, match=f'labels.json: .*{message}'):
        read_coco(coco)


@pytest.mark.parametrize(
    ('content', 'message'),
    [(b'', 'not valid JSON'), (b'[]', 'COCO format'), ('{"é": 1}'.encode('cp1252'), 'Save it as UTF-8')],
)
def test_non_coco_file_is_rejected(read_coco, content, message):
    with pytest.raises(InputError, match=message):
        read_coco(content)


def test_ambiguous_base_name_is_not_resolved(coco, read_coco, tmp_path):
    coco['images'][0]['file_name'], coco['images'][1]['file_name'] = 'may\\a.png', 'june/a.png'
    assert [image.path for image in read_coco(coco).images] == [
        f'{tmp_path}/may/a.png',
        f'{tmp_path}/june/a.png',
    ]


def test_fingerprint_depends_on_labels_and_images(coco, read_coco, tmp_path):
    fingerprints = {read_coco(coco).compute_fingerprint()}
    coco['annotations'][0]['segmentation'][0][0] = 5
    fingerprints.add(read_coco(coco).compute_fingerprint())
    coco['annotations'][2]['category_id'] = 2
    fingerprints.add(read_coco(coco).compute_fingerprint())
    (tmp_path / 'a.png').write_bytes((tmp_path / 'a.png').read_bytes()[::-1])
    fingerprints.add(read_coco(coco).compute_fingerprint())
    assert len(fingerprints) == 4


@pytest.mark.parametrize(
    'name', ['coco_official', 'cvat_polygons', 'fashionpedia', 'label_studio', 'labelme']
)
def test_real_exports_match_pycocotools(real_data, name):
    path = real_data / 'coco_exports' / f'{name}.json'
    content, annotations = json.loads(path.read_bytes()), read_annotations({'ann_file': path})
    names = {category['id']: category['name'] for category in content['categories']}
    used = {entry['category_id'] for entry in content['annotations']}
    assert annotations.classes == tuple(names[number] for number in sorted(used))
    assert annotations.skipped == {}
    for image in annotations.images:
        assert '\\' not in image.path
        entries = [entry for entry in content['annotations'] if entry['image_id'] == image.id]
        for instance, entry in zip(image.instances, entries, strict=True):
            expected = entry['segmentation']
            if isinstance(expected, list) or isinstance(expected['counts'], list):
                expected = coco_mask.frPyObjects(expected, image.height, image.width)
            expected = coco_mask.merge(expected) if isinstance(expected, list) else expected
            assert (instance.name, instance.crowd) == (names[entry['category_id']], entry['iscrowd'])
            assert np.array_equal(coco_mask.decode(instance.to_rle()), coco_mask.decode(expected))


def test_real_box_export_is_rejected(real_data):
    with pytest.raises(
        InputError, match='no masks for training or evaluation, only 161 annotations with a box but no mask'
    ):
        read_annotations({'ann_file': real_data / 'coco_exports' / 'cvat_boxes_only.json'})


@pytest.mark.parametrize(
    ('name', 'counts'), [('carparts', (400, 3073, 18)), ('vhr10', (520, 2989, 10))], ids=['carparts', 'vhr10']
)
def test_benchmark_datasets_load_completely(real_data, name, counts):
    annotations = read_annotations({'data_root': real_data / name, 'ann_file': 'train.json'})
    instances = sum(len(image.instances) for image in annotations.images)
    assert (len(annotations.images), instances, len(annotations.classes)) == counts


@given(arrays(np.uint8, st.tuples(st.integers(1, 70), st.integers(1, 70)), elements=st.integers(0, 1)))
def test_compressed_rle_round_trip(bitmap):
    encoded = coco_mask.encode(np.asfortranarray(bitmap))
    encoded['counts'] = encoded['counts'].decode()
    assert parse_mask(encoded, *bitmap.shape) == (encoded if bitmap.any() else None)


@settings(max_examples=400)
@given(st.lists(st.tuples(st.floats(-8, 48), st.floats(-8, 38)), min_size=3, max_size=7))
def test_polygon_is_kept_iff_it_covers_a_pixel(points):
    polygon = np.ravel(points).tolist()
    covers_pixel = coco_mask.area(coco_mask.frPyObjects([polygon], 30, 40))[0] > 0
    assert (parse_mask([polygon], 30, 40) is not None) == covers_pixel


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.just(10**400),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from(['size', 'counts']), inner),
    max_leaves=8,
)


def iter_locations(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from iter_locations(node[key])


@reuses_fixtures
@given(location_index=st.integers(0, 999), value=JSON)
def test_mutated_file_is_valid_or_rejected(coco, read_coco, location_index, value):
    coco = copy.deepcopy(coco)
    coco['annotations'][2].update(iscrowd=0, segmentation={'size': [30, 40], 'counts': [32, 5, 1163]})
    options = list(iter_locations(coco))
    node, key = options[location_index % len(options)]
    node[key] = value
    try:
        annotations = read_coco(coco)
    except InputError as error:
        assert 'labels.json' in str(error)
        return
    for image in annotations.images:
        for instance in image.instances:
            x1, y1, x2, y2 = instance.bbox
            assert 0 <= x1 < x2 <= image.width and 0 <= y1 < y2 <= image.height
