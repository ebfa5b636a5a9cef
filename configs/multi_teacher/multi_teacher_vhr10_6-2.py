_base_ = ['../_base_/recipes/yolact_vhr10.py', '../_base_/methods/multi_teacher_small.py']
scenario = dict(split='6-2')
# At 10, these two steps cost the old classes too much.
method = dict(teacher=dict(weight=30.0))
