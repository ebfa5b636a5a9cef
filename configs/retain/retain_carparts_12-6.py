_base_ = '../_base_/recipes/retain_carparts.py'
scenario = dict(split='12-6')
