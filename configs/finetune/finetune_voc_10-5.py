# Not reproduced: this has not been trained on the full dataset.
_base_ = ['../_base_/recipes/mask-rcnn_voc.py', '../_base_/methods/finetune.py']
scenario = dict(split='10-5')
