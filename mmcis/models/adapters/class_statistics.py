"""What an adapter keeps of its training objects: the mean frozen feature of each class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

#: The gate passes half of a score at this relative similarity, and has this slope in logits.
GATE_CENTER, GATE_SLOPE = 0.65, 10.0
#: Bounds on the similarity expected within a class, which few or near-duplicate objects estimate badly.
MIN_CLASS_SIMILARITY, MAX_CLASS_SIMILARITY = 0.4, 0.8


class ClassStatistics(nn.Module):
    """Sums and counts, so that the statistics of two datasets add up to those of their union."""

    #: (classes, channels), over the L2-normalized descriptors of every object that training sampled.
    descriptor_sums: Tensor
    sample_counts: Tensor
    #: The number of distinct objects behind those samples.
    instance_counts: Tensor

    def __init__(self, num_classes: int, channels: int) -> None:
        super().__init__()
        self.register_buffer('descriptor_sums', torch.zeros(num_classes, channels))
        self.register_buffer('sample_counts', torch.zeros(num_classes))
        self.register_buffer('instance_counts', torch.zeros(num_classes))

    @torch.no_grad()
    def update(self, descriptors: Tensor, labels: Tensor) -> None:
        self.descriptor_sums.index_add_(0, labels, descriptors)
        self.sample_counts.index_add_(0, labels, torch.ones_like(labels, dtype=torch.float32))

    def forward(self, descriptors: Tensor, labels: Tensor) -> Tensor:
        """Return a factor in (0, 1) for each detection: near 1 if it resembles the training objects."""
        means = (self.descriptor_sums / self.sample_counts.clamp(min=1)[:, None])[labels]
        counts = self.instance_counts[labels].clamp(min=1)
        # The mean cosine similarity of two different objects of the class.
        expected = (counts * means.square().sum(1) - 1) / (counts - 1).clamp(min=1)
        similarity = (descriptors * means).sum(1) / expected.clamp(MIN_CLASS_SIMILARITY, MAX_CLASS_SIMILARITY)
        gate = (GATE_SLOPE * (similarity - GATE_CENTER)).sigmoid()
        return gate.where(self.sample_counts[labels] > 0, 1)


def pool_descriptors(feature_map: Tensor, weights: Tensor) -> Tensor:
    """Average a (1, channels, h, w) map under (n, h, w) `weights`, and L2-normalize the results."""
    return functional.normalize((weights.flatten(1) @ feature_map[0].flatten(1).T).float(), dim=1)
