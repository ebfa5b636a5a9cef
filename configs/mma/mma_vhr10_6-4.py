_base_ = ['../_base_/recipes/mask-rcnn_vhr10.py', '../_base_/methods/mma.py']
scenario = dict(split='6-4')
# Chosen from 1, 4 and 16 on this dataset.
method = dict(teacher=dict(losses=dict(cls=dict(loss_weight=16.0))))
