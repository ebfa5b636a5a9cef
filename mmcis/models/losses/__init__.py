"""The distillation losses, and the classification loss that accompanies MMA's."""

from mmcis.models.losses.distillation_loss import DistillationLoss
from mmcis.models.losses.mask_rcnn_kd import RPNKD, BoxDeltaKD, CentredLogitKD, FeatureKD, MaskKD
from mmcis.models.losses.multi_teacher import BoxL2, ClassL2, InstanceL2
from mmcis.models.losses.unbiased import UnbiasedClassKD, UnbiasedCrossEntropy

__all__ = [
    'RPNKD',
    'BoxDeltaKD',
    'BoxL2',
    'CentredLogitKD',
    'ClassL2',
    'DistillationLoss',
    'FeatureKD',
    'InstanceL2',
    'MaskKD',
    'UnbiasedClassKD',
    'UnbiasedCrossEntropy',
]
