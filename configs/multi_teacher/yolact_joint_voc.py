_base_ = '../_base_/recipes/yolact_voc.py'
# As long as a base step, an expert and a student together.
schedule = dict(base=dict(iters=290_000))
