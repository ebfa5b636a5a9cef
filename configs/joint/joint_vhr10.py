_base_ = '../_base_/recipes/mask-rcnn_vhr10.py'
# Longer than the base step and a large increment together.
schedule = dict(base=dict(iters=3000))
