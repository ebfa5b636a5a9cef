_base_ = ['../_base_/recipes/yolact_voc.py', '../_base_/methods/finetune.py']
scenario = dict(split='10-10')
