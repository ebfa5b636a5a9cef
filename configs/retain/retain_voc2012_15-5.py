_base_ = '../_base_/recipes/retain_voc2012.py'
scenario = dict(split='15-5')
