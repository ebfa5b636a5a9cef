# MMA's losses, with the teacher's head on the student's features, and a branch for each step.
_base_ = './mma.py'
method = dict(
    teacher=dict(shared_features=True, losses=dict(mask=dict(loss_weight=1.0))),
    branch=dict(type='BranchGrowthHook'),
)
