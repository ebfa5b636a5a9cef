# The multi-teacher paper's recipe for COCO. It gives no expert schedule, so this has SBD's ratio.
_base_ = './yolact_voc.py'

schedule = dict(
    base=dict(iters=400_000, decay=[0.35, 0.75, 0.875]),
    expert=dict(iters=167_000, decay=[0.35, 0.75, 0.875]),
    increment=dict(iters=400_000, decay=[0.35, 0.75, 0.875]),
)
