# Not reproduced: this has not been trained on the full dataset.
_base_ = '../_base_/recipes/retain_voc.py'
scenario = dict(split='19-1')
