_base_ = '../_base_/recipes/retain_vhr10.py'
scenario = dict(split='6-4')
