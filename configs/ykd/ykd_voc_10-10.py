# Not reproduced: this has not been trained on the full dataset.
_base_ = ['../_base_/recipes/mask-rcnn_voc.py', '../_base_/methods/ykd.py']
scenario = dict(split='10-10')
schedule = dict(increment=dict(lr=1e-3))
# No weights are published for this split. These are the author's for 10-5.
method = dict(teacher=dict(losses=dict(cls=dict(loss_weight=1.5), mask=dict(loss_weight=1.0))))
