_base_ = ['../_base_/recipes/mask-rcnn_shapes.py', '../_base_/methods/retain_side_network.py']
scenario = dict(split='2-2')
