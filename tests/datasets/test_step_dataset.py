import random
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.datasets import CocoDataset
from mmengine import Config, DefaultScope
from PIL import ExifTags, Image

from mmcis.datasets import step_dataset
from mmcis.datasets.loading import read_annotations
from mmcis.datasets.step_dataset import StepDataset
from mmcis.datasets.transforms import LoadImage
from mmcis.utils.errors import InputError

BASES = Path(__file__).parents[2] / 'configs/_base_/datasets'
LOAD = [{'type': 'LoadImageFromFile', 'backend_args': None}, {'type': 'LoadAnnotations', 'with_mask': True}]
PACK, FLIP = {'type': 'PackDetInputs'}, {'type': 'RandomFlip', 'prob': 0.5}
PIPELINES = {
    'keep ratio': [*LOAD, {'type': 'Resize', 'scale': (101, 77), 'keep_ratio': True}, FLIP, PACK],
    'stretch': [
        *LOAD,
        {'type': 'Resize', 'scale': (45, 91)},
        {'type': 'Pad', 'size_divisor': 32},
        FLIP,
        PACK,
    ],
    'multi-scale': [*LOAD, {'type': 'RandomChoiceResize', 'scales': [(40, 40), (90, 90)]}, PACK],
    'crop': [
        *LOAD,
        {'type': 'RandomResize', 'scale': (90, 90), 'ratio_range': (0.8, 2.0), 'keep_ratio': True},
        {'type': 'RandomCrop', 'crop_size': (100, 100), 'recompute_bbox': True},
        {'type': 'FilterAnnotations', 'by_mask': True},
        PACK,
    ],
    'rotate and erase': [
        *LOAD,
        {'type': 'Rotate', 'level': 3},
        {'type': 'RandomErasing', 'n_patches': 2, 'ratio': 0.1},
        PACK,
    ],
    'yolact': [
        *LOAD,
        {'type': 'FilterAnnotations', 'min_gt_bbox_wh': (4.0, 4.0)},
        {'type': 'Expand', 'mean': (120, 110, 100), 'ratio_range': (1, 2)},
        {'type': 'MinIoURandomCrop'},
        {'type': 'Resize', 'scale': (55, 55)},
        FLIP,
        {'type': 'PhotoMetricDistortion'},
        PACK,
    ],
}


def build_dataset(annotations, pipeline):
    return StepDataset(annotations, classes=annotations.classes, learn=annotations.classes, pipeline=pipeline)


def serialize_sample(sample):
    gt_instances = sample['data_samples'].gt_instances
    arrays = (
        sample['inputs'].numpy(),
        gt_instances.labels.numpy(),
        gt_instances.bboxes.numpy(),
        gt_instances.masks.masks,
    )
    return [(array.shape, array.tobytes()) for array in arrays], sample['data_samples'].get('scale_factor')


def assert_equals_mmdet(cfg, pipeline, indices):
    annotations = read_annotations(cfg)
    dataset = build_dataset(annotations, pipeline)
    with DefaultScope.overwrite_default_scope('mmdet'):
        cfg = {**cfg, 'data_root': str(cfg['data_root'])}
        mmdet_dataset = CocoDataset(**cfg, metainfo={'classes': annotations.classes}, pipeline=pipeline)
    for seed, index in enumerate([*indices, *indices]):  # The second round comes from the cache.
        np.random.seed(seed)
        assert serialize_sample(mmdet_dataset[index]) == serialize_sample(dataset[index, seed])


@pytest.mark.parametrize('name', PIPELINES)
def test_samples_match_mmdet(shapes_cfg, name):
    assert_equals_mmdet(shapes_cfg, PIPELINES[name], range(6))


@pytest.mark.parametrize('name', ['carparts', 'vhr10'])
def test_real_samples_match_mmdet(real_data, name):
    pipeline = Config.fromfile(BASES / f'{name}.py').train_dataloader.dataset.pipeline
    cfg = {'data_root': real_data / name, 'ann_file': 'val.json', 'data_prefix': {'img': 'val'}}
    assert_equals_mmdet(cfg, pipeline, range(0, 100, 10))


@pytest.mark.parametrize('also_labeled', [(), ('star',)])
def test_labels_of_other_steps_are_removed(shapes, also_labeled):
    classes, learn = ['star', 'circle', 'cross', 'square'], ['cross', 'square']
    dataset = StepDataset(
        shapes, classes=classes, learn=learn, also_labeled=also_labeled, pipeline=[*LOAD, PACK]
    )
    samples = [dataset[index]['data_samples'] for index in range(len(dataset))]
    expected_ids = [
        n for n, image in enumerate(shapes.images) if image.get_class_names() & {'cross', 'square'}
    ]
    assert [sample.img_id for sample in samples] == expected_ids
    assert len(expected_ids) < len(shapes.images)
    num_removed = 0
    for sample in samples:
        instances = shapes.images[sample.img_id].instances
        expected = [(classes.index(i.name), i.area) for i in instances if i.name in (*learn, *also_labeled)]
        gt_instances = sample.gt_instances
        assert list(zip(gt_instances.labels.tolist(), gt_instances.masks.areas, strict=True)) == expected
        assert len(sample.ignored_instances) == 0
        num_removed += len(instances) - len(expected)
    assert num_removed > 10


@pytest.mark.parametrize('name', ['carparts', 'coco', 'shapes', 'vhr10', 'voc'])
def test_shipped_pipelines(shapes, name):
    cfg = Config.fromfile(BASES / f'{name}.py')
    side = {'carparts': 320, 'shapes': 128, 'vhr10': 448}.get(name, 800)
    train = build_dataset(shapes, cfg.train_dataloader.dataset.pipeline)
    flips = {train[0, seed]['data_samples'].get('flip', False) for seed in range(6)}
    assert flips == ({False} if name == 'carparts' else {False, True})
    val = StepDataset(shapes, classes=['star'], pipeline=cfg.val_dataloader.dataset.pipeline)
    assert train[0]['inputs'].shape == val[0]['inputs'].shape == (3, side, side)


def test_evaluation_serves_all_images_without_labels(shapes):
    pipeline = [LOAD[0], {'type': 'Resize', 'scale': (32, 32)}, LOAD[1], PACK]
    dataset = StepDataset(shapes, classes=['star'], pipeline=pipeline)
    samples = [dataset[index]['data_samples'] for index in (*range(24), 0)]
    assert [(s.img_id, s.ori_shape, len(s.gt_instances)) for s in samples] == [
        (index, (64, 64), 0) for index in (*range(24), 0)
    ]
    assert dataset.metainfo == {'classes': ('star',)}


def test_crowd_is_an_ignored_instance(coco, read_coco):
    coco['annotations'][1].update(iscrowd=1, segmentation={'size': [30, 40], 'counts': [32, 5, 1163]})
    annotations = read_coco(coco, crowds='regions')
    sample = build_dataset(annotations, PIPELINES['keep ratio'])[0]['data_samples']
    assert (sample.gt_instances.labels.tolist(), sample.ignored_instances.labels.tolist()) == ([0], [1])
    assert len(StepDataset(annotations, classes=['dog'], learn=['dog'], pipeline=LOAD)) == 1


def test_image_is_loaded_in_labeled_orientation(coco, read_coco, tmp_path):
    pixels, exif = np.zeros((30, 40), np.uint8), Image.Exif()
    pixels[2:10, 4:20], exif[ExifTags.Base.Orientation] = 1, 6
    Image.fromarray(pixels).save(tmp_path / 'a.png', exif=exif)
    sample = build_dataset(read_coco(coco), [*LOAD, PACK])[0]
    assert np.array_equal(sample['inputs'][0], sample['data_samples'].gt_instances.masks.masks[0])


def test_seed_determines_augmentation_and_restores_generators(shapes):
    def get_generator_states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    dataset, before = build_dataset(shapes, PIPELINES['yolact']), get_generator_states()
    assert serialize_sample(dataset[3, 7]) != serialize_sample(dataset[3, 8])
    assert serialize_sample(dataset[3, 7]) == serialize_sample(dataset[3, 7])
    assert get_generator_states() == before


def test_images_are_cached_within_limit(shapes, monkeypatch):
    reads = []
    original = LoadImage.transform
    monkeypatch.setattr(LoadImage, 'transform', lambda *a: reads.append(1) or original(*a))
    monkeypatch.setattr(step_dataset, 'CACHE_BYTES', 200_000)
    dataset = build_dataset(shapes, PIPELINES['keep ratio'])
    first, second = ([serialize_sample(dataset[index, 0]) for index in range(24)] for _ in range(2))
    assert first == second
    assert 170_000 < dataset.cached_bytes <= 200_000
    assert 24 < len(reads) <= 48 - 7  # A 77 x 77 sample takes under 25 kB.


def test_filtered_image_is_replaced(coco, read_coco):
    def build_filtered(min_size):
        return build_dataset(
            read_coco(coco), [*LOAD, {'type': 'FilterAnnotations', 'min_gt_bbox_wh': min_size}, PACK]
        )

    assert build_filtered((12, 1))[1, 0]['data_samples'].img_id == 0
    with pytest.raises(InputError, match='Relax its filters'):
        build_filtered((99, 99))[0]


def test_invalid_classes_and_pipelines_are_rejected(shapes):
    with pytest.raises(InputError, match=r"no instance of any of \['moon'\]"):
        StepDataset(shapes, classes=['moon'], learn=['moon'], pipeline=LOAD)
    with pytest.raises(InputError, match=r"'Resise'.* cannot be built"):
        build_dataset(shapes, [{'type': 'Resise'}])
    with pytest.raises(InputError, match='needs with_mask=True'):
        build_dataset(shapes, [LOAD[0], {'type': 'LoadAnnotations'}, PACK])
    with pytest.raises(InputError, match='CopyPaste mixes several images'):
        build_dataset(shapes, [*LOAD, {'type': 'CopyPaste'}, PACK])


def test_box_only_object_is_an_ignored_instance_after_augmentation(coco, read_coco):
    coco['annotations'][1].update(segmentation=[], bbox=[24, 10, 10, 18])
    pipeline = [*LOAD, {'type': 'Resize', 'scale': (80, 60)}, {'type': 'RandomFlip', 'prob': 1.0}, PACK]
    sample = build_dataset(read_coco(coco), pipeline)[0]['data_samples']
    assert (sample.gt_instances.labels.tolist(), sample.ignored_instances.labels.tolist()) == ([0], [1])
    assert sample.ignored_instances.bboxes.tensor.tolist() == [[12, 20, 32, 56]]


def test_mask_emptied_by_resizing_is_an_ignored_instance(coco, read_coco):
    coco['annotations'][0]['segmentation'] = [[1, 1, 4, 1, 4, 4, 1, 4]]
    dataset = build_dataset(read_coco(coco), [*LOAD, {'type': 'Resize', 'scale': (8, 6)}, PACK])
    for sample in (dataset[0]['data_samples'], dataset[0]['data_samples']):
        assert (sample.gt_instances.labels.tolist(), sample.ignored_instances.labels.tolist()) == ([1], [0])


@pytest.mark.parametrize(
    ('fields', 'expected_labels'),
    [
        ({}, ()),
        ({'neg_category_ids': [2], 'not_exhaustive_category_ids': []}, ()),
        ({'neg_category_ids': [], 'not_exhaustive_category_ids': []}, (0,)),
        ({'neg_category_ids': [2], 'not_exhaustive_category_ids': [10]}, (1,)),
    ],
)
def test_lvis_lists_become_ignored_labels(coco, read_coco, fields, expected_labels):
    coco['images'][1].update(fields)
    assert build_dataset(read_coco(coco), [*LOAD, PACK])[1]['data_samples'].ignored_labels == expected_labels


@pytest.mark.parametrize('name', PIPELINES)
def test_negative_image_gives_sample_without_instances(coco, read_coco, name):
    del coco['annotations'][2]
    annotations = read_coco(coco)
    assert len(build_dataset(annotations, PIPELINES[name])) == 1
    dataset = StepDataset(
        annotations, classes=['cat'], learn=['cat'], pipeline=PIPELINES[name], negative_ratio=0.1
    )
    sample = dataset[1, 0]['data_samples']
    assert (sample.img_id, len(sample.gt_instances.masks)) == (1, 0)
