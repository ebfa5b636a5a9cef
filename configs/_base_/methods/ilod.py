_base_ = './finetune.py'
method = dict(
    teacher=dict(
        type='TeacherSnapshotHook',
        losses=dict(
            cls=dict(type='CentredLogitKD', loss_weight=1.0), bbox=dict(type='BoxDeltaKD', loss_weight=1.0)
        ),
    )
)
