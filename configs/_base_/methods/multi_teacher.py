# Gu, Deng and Wei, AAAI 2021. lambda is 10 : 1 : 1 (instance, class, box) for both teachers, and
# beta is 10 : 1 : 1 (former teacher, ground truth, expert).
method = dict(
    growth=dict(type='HeadAdditionHook'),
    distillation=dict(
        type='MultiTeacherHook',
        losses=dict(
            instance=dict(type='InstanceL2', loss_weight=10.0),
            cls=dict(type='ClassL2', loss_weight=1.0),
            bbox=dict(type='BoxL2', loss_weight=1.0),
        ),
        ground_truth_weight=1.0,
    ),
    teacher=dict(type='FormerTeacherHook', weight=10.0),
    expert=dict(type='ExpertHook', weight=1.0, start='former'),
)
