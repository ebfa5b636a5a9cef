# Not reproduced: this has not been trained on the full dataset.
_base_ = ['../_base_/recipes/mask-rcnn_voc.py', '../_base_/methods/ykd.py']
scenario = dict(split='15-1')
schedule = dict(increment=dict(lr=1e-3))
# The author's weights for this split.
method = dict(teacher=dict(losses=dict(cls=dict(loss_weight=2.0), mask=dict(loss_weight=2.0))))
