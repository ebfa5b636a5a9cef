_base_ = './multi_teacher.py'
method = dict(
    # The paper's weights suit its own loss scales. These were tuned on car parts 12-6.
    distillation=dict(ground_truth_weight=3.0),
    expert=dict(weight=0.1),
    # Keeps the cost of an iteration the same at every step.
    teacher=dict(max_heads=1),
)
