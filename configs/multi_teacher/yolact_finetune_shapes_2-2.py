_base_ = ['../_base_/recipes/yolact_shapes.py', '../_base_/methods/finetune.py']
scenario = dict(split='2-2')
