# MMA in its "+" form, which distills masks too.
_base_ = './finetune.py'
method = dict(
    teacher=dict(
        type='TeacherSnapshotHook',
        loss_cls=dict(type='UnbiasedCrossEntropy'),
        losses=dict(
            cls=dict(type='UnbiasedClassKD', loss_weight=1.0),
            bbox=dict(type='BoxDeltaKD', loss_weight=1.0),
            rpn=dict(type='RPNKD', loss_weight=1.0),
            mask=dict(type='MaskKD', loss_weight=0.5),
        ),
    )
)
