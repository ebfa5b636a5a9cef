"""Each loss against values worked out from its equation."""

from math import log

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from mmcis.registry import MODELS


def compute_loss(loss_type, *inputs, **options):
    return MODELS.build(dict(type=loss_type, **options))(*inputs).item()


def make_logits(*probabilities):
    # The shift shows that only differences count.
    return torch.tensor(probabilities).log() + 3


def test_unbiased_cross_entropy_counts_old_classes_as_background():
    # Two old classes, one new, then the background.
    logits = make_logits([0.1, 0.2, 0.3, 0.4], [0.1, 0.2, 0.3, 0.4], [0.1, 0.2, 0.3, 0.4])
    labels = torch.tensor([3, 2, 1])
    expected = -(log(0.1 + 0.2 + 0.4) + log(0.3) + log(0.2)) / 3
    assert compute_loss('UnbiasedCrossEntropy', logits, labels, old_classes=2) == pytest.approx(expected)
    weighted = compute_loss(
        'UnbiasedCrossEntropy', logits, labels, torch.tensor([1.0, 0, 0]), 2, old_classes=2
    )
    assert weighted == pytest.approx(-log(0.7) / 2)


def test_unbiased_class_kd_counts_new_classes_as_background():
    teacher = make_logits([0.5, 0.2, 0.3], [0.1, 0.1, 0.8])
    student = make_logits([0.4, 0.1, 0.2, 0.05, 0.25], [0.2, 0.2, 0.1, 0.4, 0.1])
    first = 0.5 * log(0.4) + 0.2 * log(0.1) + 0.3 * log(0.5)
    second = 0.1 * log(0.2) + 0.1 * log(0.2) + 0.8 * log(0.6)
    assert compute_loss('UnbiasedClassKD', student, teacher, loss_weight=2) == pytest.approx(
        -2 * (first + second) / (2 * 3)
    )


def test_centered_logit_kd_compares_old_classes_and_the_background():
    # Centered, the teacher's are (-1, 0, 1) and the student's (-2, -2, 4).
    student, teacher = torch.tensor([[10.0, 10, 99, 16]]), torch.tensor([[1.0, 2, 3]])
    assert compute_loss('CentredLogitKD', student, teacher) == pytest.approx((1 + 4 + 9) / 3)


def test_box_delta_kd_sums_the_deltas_and_averages_the_old_classes():
    student = torch.tensor([[[1.0, 2, 0, 0], [0, 0, 3, 0], [9, 9, 9, 9]]])
    assert compute_loss('BoxDeltaKD', student, torch.zeros(1, 2, 4)) == pytest.approx((5 + 9) / 2)


def test_mask_kd_is_cross_entropy_on_the_old_channels():
    student, teacher = torch.tensor([[[[0.6, 0.1]], [[0.9, 0.9]]]]), torch.tensor([[[[0.8, 0.5]]]])
    expected = -(0.8 * log(0.6) + 0.2 * log(0.4) + 0.5 * log(0.1) + 0.5 * log(0.9)) / 2
    assert compute_loss('MaskKD', student.logit(), teacher.logit()) == pytest.approx(expected)


def test_rpn_kd_acts_only_where_the_teacher_is_more_confident():
    teacher = torch.tensor([[[2.0, 1, 2, 0, 0], [0.05, 5, 5, 5, 5], [-3, 7, 7, 7, 7]]])
    # The second anchor's deficit is inside the margin, so its deltas do not count.
    assert compute_loss('RPNKD', torch.zeros(1, 3, 5), teacher) == pytest.approx((4 + 0.05**2) / 3 + 5 / 3)


def test_feature_kd_is_the_mean_centered_deficit():
    student = [torch.tensor([5.0, 5, 5, 5]).view(1, 1, 2, 2), torch.tensor([1.0, 3]).view(1, 2, 1, 1)]
    teacher = [torch.tensor([4.0, 0, 0, 0]).view(1, 1, 2, 2), torch.tensor([8.0, 8]).view(1, 2, 1, 1)]
    assert compute_loss('FeatureKD', student, teacher) == pytest.approx((3 / 4 + 1 / 2) / 2)


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 5))
def test_student_that_agrees_with_its_teacher_gets_no_gradient(seed, old, new):
    torch.manual_seed(seed)
    teacher = torch.randn(4, old + 1, dtype=torch.float64)
    # However the student divides the background's probability among its new classes.
    log_ratios = torch.randn(4, new + 1, dtype=torch.float64).log_softmax(1)
    student = torch.cat([teacher[:, :old], teacher[:, -1:] + log_ratios], 1).requires_grad_()
    MODELS.build(dict(type='UnbiasedClassKD'))(student, teacher).backward()
    assert student.grad.abs().max() < 1e-12


@given(st.integers(0, 10**6))
def test_with_no_old_class_the_unbiased_cross_entropy_is_the_plain_one(seed):
    torch.manual_seed(seed)
    logits, labels = 50 * torch.randn(6, 4), torch.randint(4, (6,))
    expected = functional.cross_entropy(logits, labels).item()
    assert compute_loss('UnbiasedCrossEntropy', logits, labels, old_classes=0) == pytest.approx(
        expected, rel=1e-5
    )
