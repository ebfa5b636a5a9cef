_base_ = './ilod.py'
method = dict(
    teacher=dict(
        losses=dict(rpn=dict(type='RPNKD', loss_weight=1.0), features=dict(type='FeatureKD', loss_weight=1.0))
    )
)
