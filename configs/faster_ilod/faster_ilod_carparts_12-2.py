_base_ = ['../_base_/recipes/mask-rcnn_carparts.py', '../_base_/methods/faster_ilod.py']
scenario = dict(split='12-2')
