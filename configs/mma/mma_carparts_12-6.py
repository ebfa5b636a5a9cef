_base_ = ['../_base_/recipes/mask-rcnn_carparts.py', '../_base_/methods/mma.py']
scenario = dict(split='12-6')
# Tuned on the small benchmarks.
method = dict(teacher=dict(losses=dict(cls=dict(loss_weight=16.0))))
