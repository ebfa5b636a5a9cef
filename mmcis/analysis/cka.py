"""How alike two steps' features are on each class's objects (Figure 2a of the Y-KD paper)."""

import os
from collections import defaultdict
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor

from mmcis.analysis.pairs import load_pair
from mmcis.engine.testing import build_evaluator
from mmcis.utils.device import select_device


class LinearCKA:
    """Linear centered kernel alignment (Kornblith et al. 2019), in constant memory."""

    def __init__(self) -> None:
        self.count = 0
        self.sums: Any = 0
        self.products: Any = 0

    def update(self, first: Tensor, second: Tensor) -> None:
        """Add two (samples, channels) representations of the same samples."""
        both = torch.cat([first, second], 1).double()
        self.count += len(both)
        self.sums += both.sum(0).cpu()
        self.products += (both.T @ both).cpu()

    def compute(self) -> float:
        covariance = self.products - self.sums.outer(self.sums) / self.count
        (first, cross), (_, second) = (rows.chunk(2, dim=1) for rows in covariance.chunk(2))
        return float(cross.norm() ** 2 / (first.norm() * second.norm()))


@torch.no_grad()
def compute_class_cka(cfg: Config, earlier: str | os.PathLike, later: str | os.PathLike) -> dict[str, float]:
    """Return the CKA of every validation class, seen or not. A sample is one RoIAlign bin of an object."""
    pair = load_pair(earlier, later, cfg)
    evaluator = build_evaluator(cfg, pair[1])
    models = [checkpoint.build(select_device(cfg.get('device'))) for checkpoint in pair]
    alignment: dict[str, LinearCKA] = defaultdict(LinearCKA)
    for index, image in enumerate(evaluator.annotations.images):
        if not (objects := [instance for instance in image.instances if not instance.crowd]):
            continue
        sample = evaluator.dataset[index]
        batch = {key: [value] for key, value in sample.items()}
        inputs = models[0].data_preprocessor(batch)['inputs']
        scale = inputs.new_tensor(sample['data_samples'].scale_factor).repeat(2)
        bboxes = inputs.new_tensor([instance.bbox for instance in objects]) * scale
        pooled = [model.pool_bbox_feats(inputs, [bboxes]).flatten(2).mT for model in models]
        for instance, first, second in zip(objects, *pooled, strict=True):
            alignment[instance.name].update(first, second)
    return {name: alignment[name].compute() for name in evaluator.annotations.classes}
