import contextlib
import io
import itertools
import json

import numpy as np
import pytest
from evaluation.synthetic_detections import CLASSES, build_annotations, build_sample, draw_rectangle
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.stats import binomtest

from mmcis.datasets.loading import read_annotations
from mmcis.evaluation import metric as metric_module
from mmcis.evaluation.agreement import convert_detections_to_annotations
from mmcis.evaluation.metric import ClassAPMetric
from mmcis.structures.rle import encode_mask
from mmcis.utils.errors import InputError


def compute_metrics(annotations, samples, classes=CLASSES):
    metric = ClassAPMetric(annotations, classes)
    metric.process(None, samples)
    return metric.evaluate(len(annotations.images))


def compute_aps(annotations, samples, classes=CLASSES):
    return {
        key: {name: metrics.compute_mean_ap([name]) for name in classes}
        for key, metrics in compute_metrics(annotations, samples, classes).items()
    }


def assert_equals_pycocotools(annotations, samples, classes=CLASSES):
    gt_instances, detections = [], []
    for image in annotations.images:
        for instance in image.instances:
            entry = dict(
                id=len(gt_instances) + 1, image_id=image.id, category_id=classes.index(instance.name)
            )
            box = coco_mask.toBbox(instance.to_rle()).tolist()
            gt_instances.append(
                entry | dict(segmentation=instance.to_rle(), bbox=box, area=1, iscrowd=int(instance.crowd))
            )
    for sample in samples:
        predictions = sample['pred_instances']
        for row, (x1, y1, x2, y2) in enumerate(predictions['bboxes'].tolist()):
            detections.append(
                dict(
                    id=len(detections) + 1,
                    image_id=annotations.images[sample['img_id']].id,
                    category_id=int(predictions['labels'][row]),
                    score=float(predictions['scores'][row]),
                    segmentation=encode_mask(predictions['masks'][row].numpy()),
                    bbox=[x1, y1, x2 - x1, y2 - y1],
                    area=1,
                    iscrowd=0,
                )
            )
    images = [dict(id=image.id, height=image.height, width=image.width) for image in annotations.images]
    aps = compute_aps(annotations, samples, classes)
    with contextlib.redirect_stdout(io.StringIO()):
        sets = COCO(), COCO()
        for coco, entries in zip(sets, (gt_instances, detections), strict=True):
            coco.dataset = dict(
                images=images, annotations=entries, categories=[dict(id=i) for i in range(len(classes))]
            )
            coco.createIndex()
        for key, levels in dict(segm=np.s_[:], segm_50=0, bbox=np.s_[:]).items():
            evaluation = COCOeval(*sets, key[:4])
            evaluation.params.areaRng, evaluation.params.maxDets = [[0, 1e10]], [100]
            evaluation.evaluate()
            evaluation.accumulate()
            means = [evaluation.eval['precision'][levels, :, label].mean() for label in range(len(classes))]
            expected = {name: None if ap < 0 else ap for name, ap in zip(classes, means, strict=True)}
            assert aps[key] == pytest.approx(expected, abs=1e-12)
    return aps


# Few positions, sizes and scores, so that overlaps, exact thresholds and ties are all common.
masks = st.builds(draw_rectangle, st.integers(0, 2), st.integers(0, 1), st.integers(4, 10), st.integers(4, 6))
gt_instances = st.tuples(st.sampled_from('ab'), masks, st.sampled_from([False, False, False, True]))
detections = st.tuples(
    st.integers(0, 2), masks | st.just(draw_rectangle(0, 0, 0, 0)), st.sampled_from([0.25, 0.5, 1.0])
)


@given(
    st.lists(
        st.tuples(st.lists(gt_instances, max_size=6), st.lists(detections, max_size=12)),
        min_size=1,
        max_size=4,
    ),
    st.permutations(range(4)),
)
def test_equals_pycocotools(images, ids):
    annotations = build_annotations([image for image, _ in images], ids)
    assert_equals_pycocotools(
        annotations, [build_sample(i, predictions) for i, (_, predictions) in enumerate(images)]
    )


def test_equals_pycocotools_on_crowded_images():
    random = np.random.default_rng(0)

    def sample_mask():
        return draw_rectangle(*random.integers(0, 3, 2), *random.integers(3, 7, 2))

    images = [
        [(CLASSES[random.integers(2)], sample_mask(), random.random() < 0.15) for _ in range(12)]
        for _ in range(8)
    ]
    # The first image has more than 100 detections of one class.
    predictions = [
        [
            (int(random.integers(2 if i else 1)), sample_mask(), random.integers(5) / 4)
            for _ in range(20 if i else 130)
        ]
        for i in range(8)
    ]
    annotations = build_annotations(images, random.permutation(8).tolist())
    aps = assert_equals_pycocotools(
        annotations, list(itertools.starmap(build_sample, enumerate(predictions)))
    )
    assert 0.05 < aps['segm']['b'] < 0.95


def test_equals_pycocotools_on_real_polygons(real_data):
    annotations = read_annotations(dict(data_root=real_data / 'carparts', ann_file='val.json', indices=4))
    random = np.random.default_rng(0)
    samples = []
    for index, image in enumerate(annotations.images):
        predictions = [
            (
                annotations.categories.index(instance.name),
                np.roll(coco_mask.decode(instance.to_rle()) > 0, random.integers(8), axis=1),
                random.random(),
            )
            for instance in image.instances * 2
        ]
        samples.append(build_sample(index, predictions))
    aps = assert_equals_pycocotools(annotations, samples, annotations.categories)
    assert any(ap and 0.2 < ap < 0.9 for ap in aps['segm'].values())


LEFT, RIGHT = draw_rectangle(0, 0, 5, 4), draw_rectangle(6, 4, 5, 4)
TWO_IMAGES = [[('a', LEFT, False), ('b', RIGHT, False)], [('b', LEFT, False), ('c', RIGHT, True)]]


def predict_perfectly(classes):
    return [
        build_sample(index, [(classes.index(name), mask, 0.9) for name, mask, _ in image if name in classes])
        for index, image in enumerate(TWO_IMAGES)
    ]


@pytest.mark.parametrize('classes', [*itertools.permutations(CLASSES), ('b',)], ids=''.join)
def test_perfect_predictions_have_ap_one_in_any_class_order(classes):
    expected = {name: None if name == 'c' else 1.0 for name in classes}
    aps = compute_aps(build_annotations(TWO_IMAGES), predict_perfectly(classes), classes)
    assert aps == dict(segm=expected, segm_50=expected, bbox=expected)


def test_a_worked_example():
    # IoU 0.8 passes 7 thresholds. There, precision is 1/2 up to recall 1/2: 51 of the 101 points.
    samples = [build_sample(0, [(1, LEFT, 0.9)]), build_sample(1, [(1, draw_rectangle(0, 0, 4, 4), 0.5)])]
    aps = compute_aps(build_annotations(TWO_IMAGES), samples)
    assert aps['segm'] == pytest.approx(dict(a=0, b=0.7 * 0.5 * 51 / 101, c=None))


def test_images_that_pad_a_ranks_shard_count_once(monkeypatch):
    annotations = build_annotations(TWO_IMAGES)
    first, second = build_sample(0, [(1, LEFT, 0.95), (1, RIGHT, 0.9)]), predict_perfectly(CLASSES)[1]
    expected = compute_aps(annotations, [first, second])
    other_rank = ClassAPMetric(annotations, CLASSES)
    other_rank.process(None, [first, second])
    monkeypatch.setattr(
        metric_module, 'all_gather_object', lambda local_results: [local_results, other_rank.results]
    )
    assert compute_aps(annotations, [first, first]) == expected


def test_a_missing_image_raises():
    with pytest.raises(RuntimeError, match='1 of the 2'):
        compute_aps(build_annotations(TWO_IMAGES), predict_perfectly(CLASSES)[:1])


def test_masks_of_another_size_are_rejected():
    with pytest.raises(InputError, match=r'0\.jpg are 9 x 11, but its annotations say 11 x 9'):
        compute_aps(build_annotations(TWO_IMAGES), [build_sample(0, [(0, LEFT.T, 0.9)])])


def test_agreement_takes_only_confident_detections_as_ground_truth():
    annotations = build_annotations(TWO_IMAGES)
    old = [build_sample(0, [(0, RIGHT, 0.9), (0, LEFT & RIGHT, 0.8), (1, LEFT, 0.3)]), build_sample(1, [])]
    pseudo_labels = convert_detections_to_annotations(annotations, iter(old), ('a', 'b'))
    assert compute_aps(pseudo_labels, old)['segm'] == dict(a=1.0, b=None, c=None)
    assert compute_aps(pseudo_labels, predict_perfectly(CLASSES))['segm']['a'] == 0
    assert compute_aps(annotations, predict_perfectly(CLASSES))['segm']['a'] == 1


@pytest.mark.cuda
def test_predictions_on_a_gpu_have_the_same_ap():
    annotations = build_annotations(TWO_IMAGES)
    samples = [
        build_sample(0, [(2, LEFT, 0.9), (1, RIGHT, 0.8)]),
        build_sample(1, [(1, draw_rectangle(0, 0, 4, 4), 0.5)]),
    ]
    expected = compute_aps(annotations, samples)
    for sample in samples:
        sample['pred_instances'] = {key: value.cuda() for key, value in sample['pred_instances'].items()}
    assert compute_aps(annotations, samples) == expected


def compute_recall_interval(num_detected, num_images, objects=(LEFT,)):
    annotations = build_annotations([[('a', mask, False) for mask in objects]] * num_images)
    samples = [
        build_sample(index, [(0, mask, 0.9) for mask in objects if index < num_detected])
        for index in range(num_images)
    ]
    metrics = compute_metrics(annotations, samples)['segm']
    assert metrics.count_instances(CLASSES) == num_images * len(objects)
    return metrics.compute_interval(CLASSES)


@pytest.mark.parametrize(('num_detected', 'num_images'), [(0, 1), (0, 4), (4, 4), (3, 10), (150, 300)])
def test_interval_of_a_proportion_is_clopper_pearsons(num_detected, num_images):
    expected = binomtest(num_detected, num_images).proportion_ci()
    tolerance = 0.2 * (expected.high - expected.low)
    assert compute_recall_interval(num_detected, num_images) == pytest.approx(expected, abs=tolerance)


def test_instances_of_one_image_are_not_independent_samples():
    assert compute_recall_interval(2, 4, (LEFT, RIGHT)) == pytest.approx(
        compute_recall_interval(2, 4), abs=0.01
    )


def test_intervals_of_small_subsets_cover_the_ap_of_the_population():
    random = np.random.default_rng(0)
    population = [
        [
            (0, draw_rectangle(0, 0, random.integers(2, 8), 4), random.random()),
            (0, RIGHT, random.random() ** 2),
            (0, draw_rectangle(0, 5, 3, 3), random.random()),
        ]
        for _ in range(400)
    ]

    def evaluate_subset(indices):
        regions = [('a', LEFT, False), ('a', draw_rectangle(0, 5, 4, 4), True)]
        samples = [build_sample(index, population[source]) for index, source in enumerate(indices)]
        return compute_metrics(build_annotations([regions] * len(samples)), samples)['segm']

    metrics = evaluate_subset(range(400))
    expected_ap, (lower, upper) = metrics.compute_mean_ap('a'), metrics.compute_interval('a')
    assert 0.01 < expected_ap - lower < 0.06 and 0.01 < upper - expected_ap < 0.06
    intervals = [evaluate_subset(random.choice(400, size)).compute_interval('a') for size in [1, 4, 20] * 15]
    assert np.mean([lower <= expected_ap <= upper for lower, upper in intervals]) >= 0.9


@pytest.mark.parametrize(
    ('image_fields', 'annotation_fields', 'expected_ap'),
    [
        ({}, None, 0.5),
        ({}, dict(iscrowd=1), 1),
        ({}, dict(ignore=1), 1),
        ({}, dict(segmentation=[]), 1),
        ({}, dict(category_id=3), 1),
        ({}, dict(ignore=1, category_id=2), 0.5),
        (dict(not_exhaustive_category_ids=[1], neg_category_ids=[]), None, 1),
        (dict(not_exhaustive_category_ids=[2], neg_category_ids=[1]), None, 0.5),
        (dict(neg_category_ids=[2]), None, 1),
    ],
    ids=str,
)
def test_detection_is_no_false_positive_where_labels_are_incomplete(
    tmp_path, image_fields, annotation_fields, expected_ap
):
    # The most confident detection lies in the second image, which has no object.
    entries = [dict(image_id=0, category_id=1, segmentation=encode_mask(LEFT))]
    if annotation_fields:
        region = dict(segmentation=encode_mask(draw_rectangle(0, 0, 11, 9)), bbox=[0, 0, 11, 9])
        entries.append(dict(image_id=1, category_id=1, **region) | annotation_fields)
    images = [dict(id=index, file_name=f'{index}.jpg', height=9, width=11) for index in range(2)]
    images[1] |= image_fields
    categories = [dict(id=index, name=name) for index, name in enumerate(['a', 'b', '__ignore__'], 1)]
    path = tmp_path / 'val.json'
    path.write_text(json.dumps(dict(images=images, annotations=entries, categories=categories)))
    samples = [build_sample(0, [(0, LEFT, 0.5)]), build_sample(1, [(0, RIGHT, 0.9)])]
    metrics = compute_metrics(read_annotations(dict(ann_file=path, crowds='regions')), samples)
    assert [metrics[key]['a'][:2] for key in ('segm', 'bbox')] == [(expected_ap, 1)] * 2


def test_class_that_is_not_exhaustive_still_has_true_positives_and_misses():
    annotations = build_annotations([[('a', LEFT, False)]] * 2)
    annotations.images[0].not_exhaustive = frozenset('a')
    samples = [build_sample(0, [(0, RIGHT, 0.9), (0, LEFT, 0.5)]), build_sample(1, [])]
    assert compute_aps(annotations, samples)['segm']['a'] == pytest.approx(51 / 101)
    # An earlier model's detections are complete labels.
    pseudo_labels = convert_detections_to_annotations(annotations, [build_sample(0, [(0, LEFT, 0.9)])], 'a')
    assert compute_aps(pseudo_labels, samples)['segm']['a'] == 0.5
