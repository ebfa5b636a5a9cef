_base_ = ['../_base_/recipes/yolact_carparts.py', '../_base_/methods/multi_teacher_small.py']
scenario = dict(split='12-6')
