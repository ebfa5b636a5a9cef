_base_ = './retain_vhr10_6-4.py'
method = dict(growth=dict(encoder='hf://timm/vit_small_patch14_dinov2.lvd142m'))
