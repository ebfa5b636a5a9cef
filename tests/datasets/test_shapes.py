import cv2
import numpy as np
from pycocotools import mask as coco_mask

from mmcis.datasets.checks import check_data
from mmcis.datasets.loading import read_annotations
from mmcis.datasets.shapes import CLASSES, SHAPES, write_shapes


def test_masks_cover_class_colors(shapes):
    check_data(None, shapes)
    assert shapes.classes == CLASSES
    for image in shapes.images:
        pixels = cv2.imread(image.path)
        masks = [coco_mask.decode(instance.to_rle()) > 0 for instance in image.instances]
        assert 2 <= len(masks) <= 4
        assert np.array_equal(sum(masks), pixels.max(axis=2) > 160)
        for mask, instance in zip(masks, image.instances, strict=True):
            assert np.abs(pixels[mask].mean(axis=0) - SHAPES[instance.name][1]).max() < 25


def test_dataset_depends_only_on_seed(tmp_path):
    def compute_fingerprints(directory, seed):
        write_shapes(directory, train=6, val=6, size=48, seed=seed)
        cfgs = [
            {'ann_file': directory / f'{p}.json', 'data_prefix': {'img': directory / p}}
            for p in ('train', 'val')
        ]
        return [read_annotations(cfg).compute_fingerprint() for cfg in cfgs]

    first = compute_fingerprints(tmp_path / 'a', 0)
    assert first == compute_fingerprints(tmp_path / 'b', 0)
    assert len({*first, *compute_fingerprints(tmp_path / 'c', 1)}) == 4
