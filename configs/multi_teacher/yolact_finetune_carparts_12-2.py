_base_ = ['../_base_/recipes/yolact_carparts.py', '../_base_/methods/finetune.py']
scenario = dict(split='12-2')
