_base_ = [
    '../datasets/yolact_vhr10.py',
    '../models/yolact_r18.py',
    '../schedules/yolact_small.py',
    '../default_runtime.py',
]
# Two classes get as long as four.
schedule = dict(
    expert=dict(iters=[(4, 550), (6, 800), (18, 2400)]),
    increment=dict(iters=[(4, 700), (6, 1000), (18, 2400)]),
)
