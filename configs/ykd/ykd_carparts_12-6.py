_base_ = ['../_base_/recipes/mask-rcnn_carparts.py', '../_base_/methods/ykd.py']
scenario = dict(split='12-6')
# Chosen from 1, 4 and 16 on this dataset.
method = dict(teacher=dict(losses=dict(cls=dict(loss_weight=16.0))))
