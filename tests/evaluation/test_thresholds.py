import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmcis.evaluation.thresholds import BestF1, find_best_f1, resolve_score_thrs, select_score_thr


def test_best_threshold_lies_midway_between_the_last_kept_score_and_the_next():
    # Keeping 1 to 5 detections gives F1 = 2/5, 2/6, 4/7, 6/8 and 6/9.
    scores, correct = np.array([0.9, 0.8, 0.7, 0.605, 0.395]), np.array([1, 0, 1, 1, 0], bool)
    assert find_best_f1(scores, correct, 4) == (0.75, 0.5)


def test_there_is_no_best_threshold_without_a_correct_detection():
    assert find_best_f1(np.array([0.9, 0.04]), np.array([False, True]), 3) is None
    assert find_best_f1(np.zeros(0), np.zeros(0, bool), 3) is None


@given(st.lists(st.tuples(st.integers(12, 200), st.booleans()), min_size=1), st.integers(0, 5))
def test_best_f1_equals_a_search_over_all_thresholds(detections, num_undetected):
    scores = np.array([score / 200 for score, _ in detections])
    correct = np.array([True, *(is_correct for _, is_correct in detections[1:])])
    num_instances = correct.sum() + num_undetected

    def compute_f1(score_thr):
        return 2 * correct[scores > score_thr].sum() / (num_instances + (scores > score_thr).sum())

    best = find_best_f1(scores, correct, num_instances)
    assert best.f1 == compute_f1(best.score_thr) == max(compute_f1(i / 100) for i in range(5, 100))


@pytest.mark.parametrize(
    ('best', 'num_instances', 'earlier_thr', 'expected'),
    [
        (BestF1(1, 0.9), 20, 0.1, 0.9),
        (BestF1(1, 0.9), 10, None, 0.8),
        (BestF1(1, 0.9), 1, None, 0.5),
        (BestF1(1, 0.06), 2, None, 0.18),
        (BestF1(1, 0.9), 19, 0.1, 0.1),
        (None, 50, 0.7, 0.7),
        (None, 50, None, None),
    ],
)
def test_few_instances_move_a_threshold_partly(best, num_instances, earlier_thr, expected):
    assert select_score_thr(best, num_instances, earlier_thr) == expected
    assert select_score_thr(best, num_instances, expected) == expected


def test_class_without_a_threshold_gets_the_default():
    assert resolve_score_thrs(['a', 'b'], {'b': 0.8, 'removed': 0.1}) == ([0.3, 0.8], ['a'])
