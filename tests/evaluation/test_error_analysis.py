import json
import random

import pytest
from evaluation.synthetic_detections import (
    CLASSES,
    build_annotations,
    build_sample,
    draw_rectangle,
    evaluate_detections,
)

from mmcis.evaluation import error_collector
from mmcis.evaluation.advice import build_advice
from mmcis.evaluation.confusion_matrix import build_confusion_matrix
from mmcis.evaluation.error_collector import ErrorCollector
from mmcis.evaluation.metric import ClassAPMetric
from mmcis.evaluation.tables import format_class_table, format_results_table
from mmcis.structures.rle import encode_mask

LEFT, RIGHT, CORNER = draw_rectangle(0, 0, 4, 4), draw_rectangle(6, 0, 5, 5), draw_rectangle(0, 0, 2, 2)
A, B, C = range(3)
#: One instance of `a` for each cause of a miss, after one that is found.
IMAGES = [
    [('a', LEFT, False), ('b', RIGHT, False)],
    [('a', RIGHT, False)],
    [('a', LEFT, False)],
    [('a', LEFT, False)],
    [('a', CORNER, False)],
]
DETECTIONS = [
    [(A, LEFT, 0.9), (B, RIGHT, 0.9)],
    [(B, RIGHT, 0.8)],
    [(A, LEFT, 0.195), (C, RIGHT, 0.9)],
    [(A, CORNER, 0.6)],
    [(A, RIGHT, 0.7)],
]
#: The classes are of an earlier step, and have few instances, so they keep these.
OPTIONS = dict(steps=['ab', 'c'], score_thrs=dict(a=0.5, b=0.5))


@pytest.fixture(scope='module')
def record():
    return evaluate_detections(build_annotations(IMAGES), DETECTIONS, **OPTIONS)


def generate_case(seed, num_images=12):
    generator = random.Random(seed)

    def sample_mask():
        return draw_rectangle(*generator.choices((0, 1, 5), k=2), *generator.choices((3, 4), k=2))

    def sample_list(build_item, max_length):
        return [build_item() for _ in range(generator.randint(0, max_length))]

    images = [
        sample_list(lambda: (generator.choice('abc'), sample_mask(), generator.random() < 0.1), 5)
        for _ in range(num_images)
    ]
    detections = [
        sample_list(lambda: (generator.randrange(3), sample_mask(), generator.randint(1, 9) / 9), 8)
        for _ in range(num_images)
    ]
    return build_annotations(images), detections


def test_precision_and_recall_count_detections_above_the_threshold(record):
    assert record['precision'] == dict(a=1 / 3, b=1 / 2, c=None)
    assert record['recall'] == dict(a=1 / 5, b=1, c=None)
    assert record['f1'] == dict(a=2 / 8, b=2 / 3, c=None)
    assert record['outcomes']['a'] == dict(
        correct=1, missed=4, missed_low_score=1, false=2, false_nearby=1, false_background=1
    )
    # From 0.05 to 0.19, two of four detections find two of five instances.
    assert record['best_f1']['a'] == dict(f1=4 / 9, score_thr=0.12)
    assert json.loads(json.dumps(record)) == record
    assert format_class_table(record).splitlines()[2].split()[2:] == ['33.3', '20.0', '25.0', '0.50', '5']


def test_confusion_matrix_counts_each_error_once(record):
    assert record['confusions'] == [dict(labeled='a', predicted='b', count=1)]
    assert build_confusion_matrix(record) == (['a', 'b'], dict(a=[1, 1, 3], b=[0, 1, 0]), [2, 0], 0)
    assert build_confusion_matrix(record, max_classes=1) == (
        ['a', None],
        {'a': [1, 1, 3], None: [0, 1, 0]},
        [2, 0],
        1,
    )


def test_worst_errors_are_ordered_and_have_causes(record):
    assert [(item['image_index'], item['cause'], item.get('score')) for item in record['worst_misses']] == [
        (1, 'other_class', 0.8),
        (3, 'nearby', 0.6),
        (4, 'no_detection', None),
        (2, 'low_score', 0.195),
    ]
    examples = record['worst_false_detections']
    assert [(item['class'], item['cause'], item.get('other_class')) for item in examples] == [
        ('b', 'other_class', 'a'),
        ('a', 'background', None),
        ('a', 'nearby', None),
    ]
    assert [item['mask'] for item in examples] == list(map(encode_mask, (RIGHT, RIGHT, CORNER)))


def test_detection_in_an_ignored_region_or_an_incompletely_labeled_image_is_not_false():
    annotations = build_annotations([[('a', LEFT, False), ('a', RIGHT, True)], [], []])
    annotations.images[1].not_exhaustive = frozenset('a')
    record = evaluate_detections(annotations, [[(A, LEFT, 0.5), (A, RIGHT, 0.9)], *[[(A, LEFT, 0.9)]] * 2])
    assert (record['precision']['a'], record['recall']['a']) == (0.5, 1)
    assert [item['image_index'] for item in record['worst_false_detections']] == [2]
    assert record['worst_misses'] == []


def test_partly_labeled_class_has_no_false_detections_and_keeps_its_threshold():
    annotations = build_annotations(IMAGES * 4)
    record = evaluate_detections(annotations, DETECTIONS * 4, **OPTIONS, partial_classes='ab')
    assert record['precision'] == dict.fromkeys('abc') and record['recall']['a'] == 1 / 5
    assert record['score_thrs'] == OPTIONS['score_thrs'] and record['worst_false_detections'] == []
    assert build_confusion_matrix(record).false_counts == [None, None]
    assert evaluate_detections(annotations, DETECTIONS * 4, **OPTIONS)['score_thrs']['a'] == 0.12


def test_updated_class_is_the_subject_of_a_step_that_adds_none():
    record = evaluate_detections(
        build_annotations(IMAGES),
        DETECTIONS,
        steps=['abc', ''],
        score_thrs=dict(a=0.5, b=0.5),
        partial_classes='abc',
        updated_classes=['a'],
    )
    assert (record['classes'], record['updated_classes']) == ([], ['a'])
    assert record['segm_mAP']['new'] == record['per_class']['a']
    # 5 instances move it 5/7 of the way from 0.3 to 0.12.
    assert record['score_thrs'] == dict(a=0.17, b=0.5)
    assert (record['precision']['a'], record['precision']['b']) == (2 / 4, None)
    assert 'not evaluated' not in format_results_table([record])


@pytest.mark.parametrize('seed', range(10))
def test_matrix_rows_sum_to_the_instances_and_columns_to_the_detections(seed):
    annotations, detections = generate_case(seed)
    for image in annotations.images:
        image.instances = [instance for instance in image.instances if not instance.crowd]
    record = evaluate_detections(annotations, detections)
    matrix = build_confusion_matrix(record)
    assert min(*matrix.false_counts, *(count for row in matrix.rows.values() for count in row)) >= 0
    assert {name: sum(row) for name, row in matrix.rows.items()} == record['num_instances']['per_class']
    for label, name in enumerate(CLASSES):
        scores = [score for image in detections for other, _, score in image if other == label]
        assert sum(row[label] for row in matrix.rows.values()) + matrix.false_counts[label] == sum(
            score > record['score_thrs'].get(name, 0.3) for score in scores
        )
    assert evaluate_detections(annotations, detections, score_thrs=record['score_thrs']) == record


def test_ranks_collect_what_one_process_does_in_bounded_memory(monkeypatch):
    annotations, detections = generate_case(0, num_images=41)

    def collect(indices):
        collector = ErrorCollector(CLASSES, CLASSES)
        samples = [build_sample(index, detections[index]) for index in indices]
        ClassAPMetric(annotations, CLASSES, collector).process(None, samples)
        return collector

    expected_detections, expected_masks = collect(range(41)).gather()
    assert len(expected_masks) == 3 * error_collector.MAX_EXAMPLES
    # The sampler pads the second shard with image 0.
    shards, payloads = (collect(range(0, 41, 2)), collect([*range(1, 41, 2), 0])), []
    monkeypatch.setattr(error_collector, 'all_gather_object', lambda item: payloads.append(item) or payloads)
    *_, (actual_detections, actual_masks) = [shard.gather() for shard in shards]
    assert actual_detections.tolist() == expected_detections.tolist()
    assert actual_masks == expected_masks


def test_advice_follows_from_the_counts():
    record = evaluate_detections(build_annotations(IMAGES * 2), DETECTIONS * 2, **OPTIONS)
    advice = build_advice(record, CLASSES, dict(a=7))
    assert list(advice) == ['c', 'a', 'b']
    assert [item.evidence[:46] for item in advice['a'][:4]] == [
        '8 of 10 validation instances were missed. Trai',
        '2 of 10 were detected as that class instead.',
        '2 of 6 detections match no label and are not n',
        '2 of 6 detections are near a label of this cla',
    ]
    assert advice['a'][0].evidence.endswith('Training instances: 7.') and advice['a'][1].action.endswith(' b')
    assert [item.action for item in (*advice['b'], *advice['c'])] == [
        'Label more validation images',
        'Label validation images',
    ]


def test_accurate_class_with_many_instances_gets_no_advice():
    record = evaluate_detections(build_annotations([[('a', LEFT, False)]] * 40), [[(A, LEFT, 0.9)]] * 40)
    assert build_advice(record, ['a']) == {}
