_base_ = '../_base_/recipes/yolact_vhr10.py'
# As long as a base step, an expert and a student together.
schedule = dict(base=dict(iters=4200))
