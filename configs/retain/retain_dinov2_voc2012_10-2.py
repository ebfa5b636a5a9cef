_base_ = './retain_voc2012_10-2.py'
method = dict(growth=dict(encoder='hf://timm/vit_small_patch14_dinov2.lvd142m'))
