import pytest
from exports import CAT, WRITERS, write_roboflow_yolo, write_zip

from mmcis.datasets.dataset_cfgs import build_train_val_cfgs
from mmcis.datasets.loading import read_annotations

TRAIN = {stem: [CAT] for stem in ('a', 'b', 'c', 'd', 'e_png.rf.01')}


def read_stems(*arguments, **options):
    return [
        {image.file_name.removesuffix('.png') for image in read_annotations(cfg).images}
        for cfg in build_train_val_cfgs(*arguments, **options)
    ]


@pytest.mark.parametrize('write_export', WRITERS)
def test_own_validation_split_is_default(write_export, tmp_path):
    write_export(tmp_path / 'export', {'train': TRAIN, 'valid': {'v': [CAT]}})
    archive = write_zip(tmp_path / 'export')
    assert read_stems(archive) == read_stems(archive, val_annotations=archive) == [set(TRAIN), {'v'}]
    train, val = read_stems(archive, holdout=0.4)
    assert (train | val, len(val)) == (set(TRAIN), 2)


@pytest.mark.parametrize('val_images', [{'a': [CAT]}, {'e_png.rf.02': [CAT]}, {'v': []}, {}])
def test_leaking_or_empty_validation_split_gives_holdout(val_images, tmp_path):
    write_roboflow_yolo(tmp_path, {'train': TRAIN, 'valid': val_images})
    (tmp_path / 'valid/images').mkdir(parents=True, exist_ok=True)
    train, val = read_stems(tmp_path)
    assert (train | val, len(train), len(val)) == (set(TRAIN), 4, 1)


def test_allowed_overlap_keeps_validation_split(tmp_path):
    write_roboflow_yolo(tmp_path, {'train': TRAIN, 'valid': {'a': [CAT]}})
    assert read_stems(tmp_path, allow_val_overlap=True) == [set(TRAIN), {'a'}]
