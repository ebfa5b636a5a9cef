_base_ = ['../_base_/recipes/yolact_coco.py', '../_base_/methods/finetune.py']
scenario = dict(split='40-40')
