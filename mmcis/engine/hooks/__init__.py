"""The hooks that methods are made of. Importing this package registers them."""

from mmcis.engine.hooks.adapter_growth import AdapterGrowthHook
from mmcis.engine.hooks.agreement import AgreementHook
from mmcis.engine.hooks.growth import BranchGrowthHook, HeadGrowthHook
from mmcis.engine.hooks.head_averaging import HeadAveragingHook
from mmcis.engine.hooks.multi_teacher import ExpertHook, FormerTeacherHook, HeadAdditionHook, MultiTeacherHook
from mmcis.engine.hooks.progress import ProgressHook
from mmcis.engine.hooks.report import ReportHook
from mmcis.engine.hooks.resume_checkpoint import ResumeCheckpointHook
from mmcis.engine.hooks.step_hook import StepHook
from mmcis.engine.hooks.teacher_snapshot import TeacherSnapshotHook

__all__ = [
    'AdapterGrowthHook',
    'AgreementHook',
    'BranchGrowthHook',
    'ExpertHook',
    'FormerTeacherHook',
    'HeadAdditionHook',
    'HeadAveragingHook',
    'HeadGrowthHook',
    'MultiTeacherHook',
    'ProgressHook',
    'ReportHook',
    'ResumeCheckpointHook',
    'StepHook',
    'TeacherSnapshotHook',
]
