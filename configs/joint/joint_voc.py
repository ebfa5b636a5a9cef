# Not reproduced: this has not been trained on the full dataset.
_base_ = '../_base_/recipes/mask-rcnn_voc.py'
# Longer than the base step and a large increment together.
schedule = dict(base=dict(iters=48000))
