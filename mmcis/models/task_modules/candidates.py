"""Merges the detections of several predictors, and computes masks only for those that are kept."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmcis.models.layers.mask_allocation import allocate_masks
from mmcis.models.layers.tensor_ops import cat_tensors, get_constant
from mmcis.structures.label_map import UNMAPPED

MAX_MASK_BYTES = 256 << 20


class Candidates(NamedTuple):
    """One predictor's detections in one image, after NMS."""

    bboxes: Tensor  #: (n, 4), in the output image
    scores: Tensor
    labels: Tensor
    #: Takes the indices of some detections and a zeroed output-size mask for each, and fills those masks.
    write_masks: Callable[[Tensor, Sequence[Tensor]], None]

    def map_labels(self, labels: tuple[int, ...]) -> 'Candidates':
        """Replace each label i with `labels[i]`. An `UNMAPPED` label stays so."""
        return self._replace(labels=get_constant((*labels, UNMAPPED), self.labels.device)[self.labels])


def get_output_shape(sample: DetDataSample, rescale: bool) -> tuple[int, int]:
    return (sample.ori_shape if rescale else sample.img_shape)[:2]


def rescale_bboxes(bboxes: Tensor, sample: DetDataSample, rescale: bool) -> Tensor:
    """Map boxes from the network's input to the output image."""
    return bboxes / bboxes.new_tensor(sample.scale_factor).repeat(2) if rescale else bboxes


class LazyMasks:
    """The masks of some detections, computed a chunk at a time as they are read.

    Args:
        indices: into the concatenation of `candidate_sets`.
    """

    def __init__(
        self, candidate_sets: Sequence[Candidates], indices: list[int], shape: tuple[int, int]
    ) -> None:
        self.candidate_sets, self.indices, self.mask_shape = candidate_sets, indices, shape
        self.chunk_size = max(MAX_MASK_BYTES // (shape[0] * shape[1]), 1)
        self._chunks: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int | slice) -> 'Tensor | LazyMasks':
        if isinstance(index, slice):
            return LazyMasks(self.candidate_sets, self.indices[index], self.mask_shape)
        chunk_index, row = divmod(range(len(self))[index], self.chunk_size)
        if chunk_index not in self._chunks:
            self._chunks.clear()
            start = chunk_index * self.chunk_size
            self._chunks[chunk_index] = self.to_tensor(slice(start, start + self.chunk_size))
        return self._chunks[chunk_index][row]

    @torch.no_grad()
    def to_tensor(self, rows: slice = slice(None)) -> Tensor:
        device = self.candidate_sets[0].scores.device
        index_to_row = {index: row for row, index in enumerate(self.indices[rows])}
        masks, start = allocate_masks(len(index_to_row), *self.mask_shape, device), 0
        for candidates in self.candidate_sets:
            end = start + len(candidates.scores)
            if indices := [index for index in range(start, end) if index in index_to_row]:
                out = [masks[index_to_row[index]] for index in indices]
                candidates.write_masks(torch.tensor(indices, device=device) - start, out)
            start = end
        return masks


def cat_candidates(candidate_sets: Sequence[Candidates]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the boxes, scores and labels of all sets. Those of a single set are not copied."""
    bboxes, scores, labels = map(cat_tensors, list(zip(*candidate_sets, strict=True))[:3])
    return bboxes, scores, labels


def relabel_candidates(
    candidate_sets: Sequence[Candidates], scores: Tensor, labels: Tensor
) -> list[Candidates]:
    """Give the sets new `scores` and `labels`, which are in the order of `cat_candidates`."""
    counts = [len(candidates.scores) for candidates in candidate_sets]
    return [
        candidates._replace(scores=own_scores, labels=own_labels)
        for candidates, own_scores, own_labels in zip(
            candidate_sets, scores.split(counts), labels.split(counts), strict=True
        )
    ]


def merge_candidates(
    candidate_sets: Sequence[Candidates], shape: tuple[int, int], max_detections: int, lazy: bool = False
) -> InstanceData:
    """Keep the best `max_detections` with a mapped label, best first. A limit below 1 keeps all.

    Args:
        lazy: if the masks would take more than `MAX_MASK_BYTES`, return them as `LazyMasks`.
    """
    bboxes, scores, labels = cat_candidates(candidate_sets)
    order = scores.argsort(descending=True, stable=True)
    order = order[labels[order] != UNMAPPED][: max_detections if max_detections > 0 else None]
    lazy_masks = LazyMasks(candidate_sets, order.tolist(), shape)
    masks = lazy_masks if lazy and len(order) > lazy_masks.chunk_size else lazy_masks.to_tensor()
    return InstanceData(bboxes=bboxes[order], scores=scores[order], labels=labels[order], masks=masks)
