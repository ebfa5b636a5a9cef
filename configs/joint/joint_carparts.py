_base_ = '../_base_/recipes/mask-rcnn_carparts.py'
# Longer than the base step and a large increment together.
schedule = dict(base=dict(iters=3000))
