"""Tiny YOLACTs, as base models and as students."""

import tiny
import torch

MULTI_TEACHER = tiny.CONFIGS / 'multi_teacher/multi_teacher_shapes_2-2.py'
FINETUNE = tiny.CONFIGS / 'multi_teacher/yolact_finetune_shapes_2-2.py'
TINY = dict(
    model__backbone__init_cfg=None,
    model__backbone__base_channels=16,
    model__backbone__stem_channels=16,
    model__neck__in_channels=[16, 32, 64, 128],
    model__neck__out_channels=16,
    model__bbox_head__in_channels=16,
    model__bbox_head__feat_channels=16,
    model__mask_head__in_channels=16,
    model__mask_head__proto_channels=(16, 16, 16, None, 16, 32),
)


def randomize_weights(model):
    """Give a model weights and BatchNorm statistics that differ from layer to layer, as a trained one has."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.7, 1.3)
            module.weight.data.uniform_(0.7, 1.3)
            module.bias.data.normal_(0, 0.1)
    return tiny.perturb_weights(model)


def build_base_model(classes=('a', 'b'), **overrides):
    return randomize_weights(tiny.build_model(MULTI_TEACHER, [classes], **TINY | overrides))


class Increment(tiny.Increment):
    def __init__(self, detector, names, path=MULTI_TEACHER, options=None):
        super().__init__(detector, names, path, options)


def build_student(num_increments=1, options=None, **overrides):
    """Return a partly trained student with two classes a step."""
    model = build_base_model(**overrides)
    for step in range(num_increments):
        Increment(model, [f'c{step}', f'd{step}'], options=options)
        tiny.perturb_weights(model, 0.005)
    return model


def make_batch(labels=((0, 1), (1,)), size=(96, 128)):
    """The images have one size, since mmdet's YOLACT cannot take padding."""
    return tiny.make_batch(labels, [size] * len(labels))


def compute_gradients(model, losses):
    model.zero_grad()
    model.parse_losses(losses)[0].backward()
    return {name: param.grad for name, param in model.named_parameters() if param.grad is not None}
