_base_ = '../_base_/recipes/yolact_coco.py'
# As long as a base step, an expert and a student together.
schedule = dict(base=dict(iters=967_000))
