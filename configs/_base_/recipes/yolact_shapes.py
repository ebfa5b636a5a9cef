_base_ = [
    '../datasets/shapes.py',
    '../models/yolact_r18.py',
    '../schedules/yolact_small.py',
    '../default_runtime.py',
]
schedule = dict(base=dict(iters=600), expert=dict(iters=300), increment=dict(iters=400))
