# Not reproduced: this has not been trained on the full dataset.
_base_ = ['../_base_/recipes/mask-rcnn_voc.py', '../_base_/methods/ykd.py']
scenario = dict(split='19-1')
schedule = dict(increment=dict(lr=1e-3))
# No weights are published for this split. These are the author's for 15-1.
method = dict(teacher=dict(losses=dict(cls=dict(loss_weight=2.0), mask=dict(loss_weight=2.0))))
