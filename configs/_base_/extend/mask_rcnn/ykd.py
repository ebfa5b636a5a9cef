_base_ = ['../common.py', '../../methods/ykd.py']
method = dict(teacher=dict(losses=dict(cls=dict(loss_weight=16.0))))
