import pytest
import torch

from mmcis.models.adapters.class_statistics import ClassStatistics
from mmcis.models.adapters.rescoring import calibrate_scores, resolve_conflicts, suppress_fragments
from mmcis.models.task_modules.candidates import Candidates
from mmcis.structures.label_map import UNMAPPED

OBJECT, PART = (0, 0, 20, 20), (0, 0, 20, 10)


def make_candidates(label, score, bbox=OBJECT):
    def write_masks(indices, out):
        out[0][bbox[1] : bbox[3], bbox[0] : bbox[2]] = True

    return Candidates(torch.tensor([bbox]).float(), torch.tensor([score]), torch.tensor([label]), write_masks)


def resolve_scores(candidate_sets, score_thrs, overlaps=()):
    results = resolve_conflicts(candidate_sets, score_thrs, (32, 32), set(map(frozenset, overlaps)))
    return [
        None if result.labels.item() == UNMAPPED else round(result.scores.item(), 4) for result in results
    ]


@pytest.mark.parametrize(
    ('scores', 'score_thrs', 'expected'),
    [
        ((0.9, 0.8), (0.01, 0.01), [0.9, 0.08]),
        # The first has no class statistics, so its 0.9 counts as 0.72.
        ((0.9, 0.8), (None, 0.01), [0.18, 0.8]),
        ((0.9, 0.6), (None, 0.01), [0.9, 0.06]),
        ((0.9, 0.8), (None, None), [0.9, 0.8]),
        ((0.4, 0.45), (None, 0.01), [0.4, 0.45]),
        # A winner below the threshold still lowers the loser, as it does at any other threshold.
        ((0.8, 0.7), (None, 0.75), [None, None]),
    ],
)
def test_one_predictor_wins_a_shared_object(scores, score_thrs, expected):
    assert resolve_scores([make_candidates(*pair) for pair in enumerate(scores)], score_thrs) == expected


def test_nested_parts_and_declared_overlaps_survive():
    whole, thresholds = make_candidates(0, 0.9), (None, 0.01)
    assert resolve_scores([whole, make_candidates(1, 0.8, PART)], thresholds) == [0.9, 0.8]
    assert resolve_scores([whole, make_candidates(1, 0.8)], thresholds, [(1, 0)]) == [0.9, 0.8]


def test_deferring_predictor_loses_to_every_earlier_one():
    candidate_sets = [make_candidates(*pair) for pair in enumerate((0.6, 0.7, 0.9))]
    results = resolve_conflicts(candidate_sets, (None, 0.01, 0.01), (32, 32), {frozenset((0, 1))}, (1, 2))
    assert [result.scores.item() for result in results] == pytest.approx([0.6, 0.7, 0.9 * 0.4 * 0.3])


def test_loser_wins_no_other_conflict():
    candidate_sets = [make_candidates(*pair) for pair in enumerate((0.9, 0.8, 0.7))]
    assert resolve_scores(candidate_sets, [0.01] * 3, [(0, 2)]) == [0.9, 0.08, 0.7]


def test_fragment_is_suppressed_only_by_a_better_mask_of_its_class():
    rois = torch.tensor([[0, 0, 16, 16], [4, 4, 8, 8], [4, 4, 8, 8], [8, 0, 24, 16]]).float()
    scores, labels = torch.tensor([0.8, 0.5, 0.5, 0.4]), torch.tensor([0, 0, 1, 0])
    actual = suppress_fragments(scores, labels, torch.ones(4, 16, 16), rois)
    torch.testing.assert_close(actual, torch.tensor([0.8, 0.05, 0.5, 0.4 * (1 - 0.9 * 0.5**2)]))


def test_calibration_follows_its_formula():
    torch.testing.assert_close(calibrate_scores(torch.tensor([0, 0.2, 0.8])), torch.tensor([0, 0.5, 8 / 9]))


def test_gate_compares_with_the_similarity_within_the_class():
    statistics = ClassStatistics(num_classes=2, channels=3)
    # The cosine similarity of the two objects is 0.6. Each is sampled twice, in separate updates.
    objects = torch.tensor([[1, 0, 0], [0.6, 0.8, 0]])
    for descriptor in objects.repeat(2, 1):
        statistics.update(descriptor[None], torch.tensor([0]))
    statistics.instance_counts[0] = 2
    gates = statistics(torch.tensor([[1.0, 0, 0], [0, 0, 1], [0, 0, 1]]), torch.tensor([0, 0, 1]))
    expected = (10 * (torch.tensor([0.8 / 0.6, 0]) - 0.65)).sigmoid()
    torch.testing.assert_close(gates, torch.cat([expected, torch.ones(1)]))
