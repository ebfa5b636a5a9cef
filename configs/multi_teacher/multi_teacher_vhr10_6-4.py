_base_ = ['../_base_/recipes/yolact_vhr10.py', '../_base_/methods/multi_teacher_small.py']
scenario = dict(split='6-4')
