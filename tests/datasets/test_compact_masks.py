import tracemalloc

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from mmdet.structures.mask import BitmapMasks

from mmcis.datasets.compact_masks import CompactMasks
from mmcis.datasets.step_dataset import StepDataset
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.structures.rle import encode_mask

SIDES = st.integers(1, 40)


def draw_operation(data, height, width):
    left, top = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    first, second = data.draw(SIDES), data.draw(SIDES)
    operations = [
        ('resize', (first, second)),
        ('rescale', 1 + first / 40),
        *(('flip', direction) for direction in ('horizontal', 'vertical', 'diagonal')),
        ('crop', np.array([left, top, left + first, top + second])),
        ('pad', (height + first, width + second)),
        ('expand', height + top + first, width + left, top, left),
    ]
    return data.draw(st.sampled_from(operations))


@settings(max_examples=200)
@given(arrays(bool, st.tuples(st.integers(0, 3), SIDES, SIDES)), st.data())
def test_operations_match_bitmap_masks(bitmaps, data):
    masks = CompactMasks.from_rles(map(encode_mask, bitmaps), *bitmaps.shape[1:])
    expected = BitmapMasks(bitmaps.astype(np.uint8), *bitmaps.shape[1:])
    for _ in range(4):
        name, *arguments = draw_operation(data, masks.height, masks.width)
        masks, expected = getattr(masks, name)(*arguments), getattr(expected, name)(*arguments)
        masks = masks.repack() if data.draw(st.booleans()) else masks
        assert np.array_equal(masks.to_ndarray(), expected.to_ndarray())
    assert np.array_equal(masks.areas, expected.areas)
    assert masks.get_bboxes('hbox').tensor.equal(expected.get_bboxes('hbox').tensor)


def test_sample_with_1000_objects_needs_little_memory(tmp_path):
    size, path = (1500, 2500), str(tmp_path / 'a.png')
    cv2.imwrite(path, np.zeros(size, np.uint8))
    corners = [(x * 60, y * 60) for x in range(40) for y in range(25)]
    instances = [Instance('a', [[x, y, x + 50, y, x + 50, y + 50]], size) for x, y in corners]
    pipeline = [
        {'type': 'LoadImageFromFile'},
        {'type': 'LoadAnnotations', 'with_mask': True},
        {'type': 'Resize', 'scale': (1333, 800), 'keep_ratio': True},
        {'type': 'RandomFlip', 'prob': 1.0},
        {'type': 'RandomCrop', 'crop_size': (1330, 800)},
        {'type': 'Pad', 'size_divisor': 32},
        {'type': 'PackDetInputs'},
    ]
    annotations = Annotations([ImageRecord(1, path, *size, instances)], ('a',))
    dataset = StepDataset(annotations, classes=['a'], learn=['a'], pipeline=pipeline)
    tracemalloc.start()
    try:
        sample = dataset[0, 0]['data_samples']
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(sample.gt_instances) == 1000
    assert peak_bytes < 50 * 2**20  # The bitmaps would take 1 GiB.
