_base_ = ['../_base_/recipes/mask-rcnn_vhr10.py', '../_base_/methods/retain.py']
scenario = dict(split='6-2')
