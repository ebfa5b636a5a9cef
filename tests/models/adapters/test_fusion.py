import pytest
import torch

from mmcis.models.adapters.fusion import compute_fusion_weights, fuse_candidates
from mmcis.models.task_modules.candidates import Candidates
from mmcis.structures.label_map import UNMAPPED


def make_candidates(*rows):
    """Each row is a 10 px box's left edge, its score and its label."""
    lefts, scores, labels = map(torch.tensor, zip(*rows, strict=True))
    return Candidates(
        torch.stack([lefts, lefts * 0, lefts + 10, lefts * 0 + 10], 1).float(), scores, labels, None
    )


def test_scores_of_one_object_are_averaged_and_other_classes_are_kept():
    old = make_candidates((0, 0.9, 0), (30, 0.8, 0), (0, 0.7, 1), (2, 0.4, 0))
    new = make_candidates((1, 0.6, 0), (60, 0.4, 0))
    fused_old, fused_new = fuse_candidates([old, new], {0: [0.25, 0.75]})
    # The new predictor has the larger term on the shared object, and takes one detection of the old one.
    assert fused_old.labels.tolist() == [UNMAPPED, 0, 1, 0]
    assert fused_old.scores[1:].tolist() == pytest.approx([0.25 * 0.8, 0.7, 0.25 * 0.4])
    assert fused_new.scores.tolist() == pytest.approx([0.25 * 0.9 + 0.75 * 0.6, 0.75 * 0.4])
    assert old.scores[0] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ('counts', 'expected'),
    [([10, 0, 90], [0.1, 0, 0.9]), ([0, 90, 10], [0, 0.6, 0.4]), ([10, 10, 20], [0.25, 0.25, 0.5])],
)
def test_weights_follow_instance_counts_with_a_minimum_for_the_update(counts, expected):
    assert compute_fusion_weights(counts) == pytest.approx(expected)
