_base_ = ['../_base_/recipes/mask-rcnn_carparts.py', '../_base_/methods/mma.py']
scenario = dict(split='12-2')
