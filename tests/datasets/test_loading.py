import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmengine import Config

from mmcis.datasets.checks import check_data
from mmcis.datasets.holdout import split_holdout
from mmcis.datasets.loading import read_annotations
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.utils.errors import InputError

BASES = Path(__file__).parents[2] / 'configs/_base_/datasets'
NAMES = ['carparts', 'coco', 'shapes', 'vhr10', 'voc']


def test_reading_and_checking_import_no_torch():
    modules = ', '.join(
        f'mmcis.datasets.{name}' for name in ('loading', 'checks', 'sampler', 'download.install')
    )
    code = f'import sys, {modules}; sys.exit("torch" in sys.modules)'
    assert subprocess.run([sys.executable, '-c', code]).returncode == 0


@pytest.mark.parametrize('name', NAMES)
def test_missing_data_error_gives_download_command(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = Config.fromfile(BASES / f'{name}.py').train_dataloader.dataset
    directory = 'benchmark_RELEASE' if name == 'voc' else name
    with pytest.raises(
        InputError, match=f'To get .* into data/{directory}, run: mim run mmcis download {name}$'
    ):
        read_annotations(dataset)
    with pytest.raises(InputError, match=f"download {name} --data-dir 'my disk/data'$"):
        read_annotations({**dataset, 'data_root': f'my disk/{dataset.data_root}'})


@pytest.mark.parametrize('name', NAMES)
def test_three_keys_replace_dataset(name, shapes_cfg, shapes, tmp_path):
    keys = {**shapes_cfg, 'data_root': str(shapes_cfg['data_root'])}
    child = tmp_path / 'child.py'
    child.write_text(f'_base_ = {str(BASES / name) + ".py"!r}\ntrain_dataloader = dict(dataset={keys})')
    cfg = Config.fromfile(child)
    options = {'data_root': keys['data_root'], 'ann_file': 'val.json', 'data_prefix.img': 'val'}
    cfg.merge_from_dict({f'val_dataloader.dataset.{key}': value for key, value in options.items()})
    train, val = read_annotations(cfg.train_dataloader.dataset), read_annotations(cfg.val_dataloader.dataset)
    check_data(train, val)
    assert (train.images, len(val.images)) == (shapes.images, 6)


def test_voc_config_accepts_voc2012_directory(real_data):
    cfg = Config.fromfile(BASES / 'voc.py')
    cfg.merge_from_dict({'val_dataloader.dataset.data_root': f'{real_data}/voc_sample/VOCdevkit/VOC2012'})
    assert len(read_annotations(cfg.val_dataloader.dataset).images) == 20


def test_supported_mmdet_keys(coco, read_coco):
    def read_ids(**keys):
        return [image.id for image in read_coco(coco, **keys).images]

    coco['images'][1]['height'] = 50
    assert read_ids(backend_args=None, test_mode=True, lazy_init=True, metainfo={'palette': []}) == [1, 2]
    assert (read_ids(indices=1), read_ids(indices=-1), read_ids(indices=[1, 0])) == ([1], [2], [2, 1])
    small = read_coco(coco, filter_cfg={'filter_empty_gt': True, 'min_size': 32})
    assert (small.classes, small.skipped) == (('dog',), {'images under `filter_cfg.min_size`': 1})


@pytest.mark.parametrize(
    ('keys', 'message'),
    [
        ({'metainfo': {'classes': ('dog',)}}, r'scenario\.order'),
        ({'type': 'RepeatDataset'}, 'must be one of .*CocoDataset'),
        ({'backend_args': {'backend': 'petrel'}}, r'`dataset\.backend_args` is not supported'),
        ({'img_prefix': 'train'}, r'Unknown config key `dataset\.img_prefix`'),
        ({'data_prefix': 'train'}, 'must be a dict'),
        ({'data_prefix': {'img_path': 'train'}}, r"dict\(img='train/'\)"),
        ({'filter_cfg': {'filter_empty_gt': False}}, 'filter_empty_gt=False'),
        ({'indices': [5]}, 'indices below 2'),
        ({'crowds': 'yes'}, 'auto, objects, regions'),
        ({'indices': 0}, 'select no image'),
        ({'holdout': {'share': 20, 'part': 'val'}}, 'between 0 and 1'),
        ({'holdout': {'share': 0.2}}, "'train' or 'val'"),
        ({'ann_file': 'other.json'}, r'other\.json does not exist\. Check the paths'),
    ],
)
def test_unsupported_keys_are_rejected(coco, read_coco, keys, message):
    with pytest.raises(InputError, match=message):
        read_coco(coco, **keys)


def test_holdout_config_splits_images(shapes_cfg, shapes):
    train, val, repeated, other = (
        read_annotations({**shapes_cfg, 'holdout': {'share': 0.25, 'part': part, 'seed': seed}})
        for part, seed in (('train', 0), ('val', 0), ('val', 0), ('val', 1))
    )
    assert sorted(image.id for image in train.images + val.images) == list(range(1, 25))
    assert len(val.images) == 6
    assert val.images == repeated.images != other.images
    assert train.classes == val.classes == shapes.classes


@given(st.lists(st.sets(st.sampled_from('abcde')), min_size=1, max_size=12), st.floats(0.01, 0.99))
def test_holdout_keeps_every_class_in_training(contents, ratio):
    images = [
        ImageRecord(n, f'{n}.jpg', 9, 9, [Instance(name, [], (9, 9)) for name in sorted(names)])
        for n, names in enumerate(contents)
    ]
    annotations = Annotations(images, tuple('abcde'))

    def is_movable(image, train):
        return all(
            sum(name in other.get_class_names() for other in train) > 1 for name in image.get_class_names()
        )

    if not any(image.instances and is_movable(image, images) for image in images):
        with pytest.raises(InputError, match='too few labeled images'):
            split_holdout(annotations, ratio)
        return
    train, val = split_holdout(annotations, ratio)
    assert train.classes == annotations.classes
    assert sorted(image.id for image in train.images + val.images) == list(range(len(images)))
    for image in train.images:
        assert image.get_class_names() <= set(val.classes) or not is_movable(image, train.images)
