import pytest
from exports import (
    BUG,
    CAT,
    NAMES,
    build_coco,
    list_areas,
    read_export,
    write_cvat_xml,
    write_file,
    write_image,
    write_labelme,
    write_roboflow_yolo,
)

from mmcis.datasets.checks import check_data
from mmcis.datasets.loading import read_annotations
from mmcis.utils.errors import InputError


def test_formats_merge_by_class_name(tmp_path):
    write_roboflow_yolo(tmp_path / 'may', {'train': {'a': [CAT]}})
    write_file(tmp_path / 'june.json', build_coco({'b': [CAT, BUG]}, names=NAMES[::-1]))
    write_image(tmp_path / 'june/b.png')
    cfg = {'data_root': tmp_path, 'ann_file': ['may', 'june.json'], 'data_prefix': {'img': [None, 'june']}}
    merged = read_annotations(cfg)
    check_data(merged, None)
    assert list_areas(merged) == {
        'may/train/images/a.png': [('cat', 128)],
        'june/b.png': [('cat', 128), ('grüne Wanze', 180)],
    }
    assert [image.id for image in merged.images] == [1, 2]
    assert merged.images[0].is_verified('grüne Wanze')


def test_later_file_replaces_only_same_objects(tmp_path):
    corrected = ('cat', [4, 2, 20, 2, 20, 12, 4, 12])
    write_labelme(tmp_path / 'first', {'train': {'a': [CAT, BUG, ('cat', BUG[1])]}})
    write_cvat_xml(tmp_path / 'second', {'train': {'a': [corrected]}})
    merged = read_export(tmp_path / 'first', include=[[tmp_path / 'second']])
    assert list(list_areas(merged).values()) == [[('grüne Wanze', 180), ('cat', 180), ('cat', 160)]]


def test_image_is_no_negative_for_undeclared_class(tmp_path):
    write_labelme(tmp_path / 'cats', {'train': {'a': [CAT], 'both': [CAT]}})
    write_labelme(tmp_path / 'bugs', {'train': {'b': [BUG], 'both': []}})
    merged = read_export(tmp_path / 'cats', include=[[tmp_path / 'bugs']])
    verified = [[image.is_verified(name) for name in NAMES] for image in merged.images]
    assert verified == [[True, False], [True, True], [False, True]]


def test_spellings_must_agree_across_files(tmp_path):
    write_labelme(tmp_path / 'first', {'train': {'a': [CAT]}})
    write_labelme(tmp_path / 'second', {'train': {'b': [('Cat', CAT[1])]}})
    with pytest.raises(InputError, match="'cat' and 'Cat' differ only in case"):
        read_export(tmp_path / 'first', include=[[tmp_path / 'second']])
