_base_ = './retain_carparts_12-6.py'
method = dict(growth=dict(encoder='hf://timm/vit_small_patch14_dinov2.lvd142m'))
