"""A batch's ground truth as padded tensors, so that the losses need no loop over images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from mmdet.structures import SampleList
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import roi_align

from mmcis.models.layers.tensor_ops import cat_tensors, get_constant
from mmcis.models.task_modules.box_ops import pad_bboxes
from mmcis.structures.label_map import UNMAPPED, LabelMap

#: Full-size masks are materialized this many pixels at a time, which bounds memory for any number of objects.
MAX_MASK_PIXELS = 1 << 24
#: Has no weight in a softmax, and stays finite in half precision.
MASKED_LOGIT = -1e4


def get_image_sizes(samples: SampleList, key: str, device: torch.device) -> Tensor:
    """Return each sample's `img_shape` or `pad_shape` as (images, 1, 2) widths and heights."""
    sizes = [[sample.get(key)[1::-1]] for sample in samples]
    return torch.tensor(sizes, dtype=torch.float32).to(device, non_blocking=True)


@dataclass
class IgnoredRegions:
    """Crowds, and objects that cannot be learned. They are neither objects nor background."""

    bboxes: Tensor  #: (images, regions, 4)
    valid_mask: Tensor  #: (images, regions), False for padding


class GroundTruthBatch:
    """
    Args:
        samples: their labels are those of `label_map`.
        outputs: the class name of each output of the predictor that trains.
        trained_classes: those of `outputs` that the step labels, if it does not label all.

    Attributes:
        bboxes: (images, objects, 4).
        valid_mask: (images, objects), False for padding.
        labels: (images, objects) indices into `outputs`. An object of another predictor is `UNMAPPED`.
    """

    def __init__(
        self,
        samples: SampleList,
        label_map: LabelMap,
        outputs: Sequence[str | None],
        trained_classes: Sequence[str] = (),
    ) -> None:
        self.samples, self.num_outputs = samples, len(outputs)
        self.input_shape = tuple(samples[0].batch_input_shape)
        self.bboxes, self.valid_mask = pad_bboxes([sample.gt_instances.bboxes.float() for sample in samples])
        self.device = self.bboxes.device
        self._output_indices = label_map.get_output_indices(outputs)
        self._trained_labels = set(label_map.get_labels(trained_classes or outputs)) - {UNMAPPED}
        labels = [sample.gt_instances.labels for sample in samples]
        padded_labels = pad_sequence([*labels, labels[0].new_zeros(1)], batch_first=True)[:-1]
        output_indices = get_constant(self._output_indices, self.device)
        self.labels = output_indices[padded_labels].masked_fill_(~self.valid_mask, UNMAPPED)

    @cached_property
    def image_size(self) -> Tensor:
        return get_image_sizes(self.samples, 'img_shape', self.device)

    @cached_property
    def padded_size(self) -> Tensor:
        return get_image_sizes(self.samples, 'pad_shape', self.device)

    @cached_property
    def ignored_regions(self) -> IgnoredRegions | None:
        """None if the batch has none. An image that ignores all of the step's classes is one such region."""
        bboxes = []
        for sample in self.samples:
            regions = sample.get('ignored_instances')
            if self._trained_labels <= set(sample.get('ignored_labels', ())):
                bboxes.append(self.bboxes.new_tensor([[-1e6, -1e6, 1e6, 1e6]]))
            else:
                bboxes.append(regions.bboxes.float() if regions else self.bboxes.new_zeros(0, 4))
        return IgnoredRegions(*pad_bboxes(bboxes)) if any(map(len, bboxes)) else None

    @cached_property
    def ignored_outputs(self) -> Tensor | None:
        """(images, outputs), True where a class may have unlabeled objects. None if the batch has none."""
        flags = np.zeros((len(self.samples), self.num_outputs + 1), bool)
        for row, sample in zip(flags, self.samples, strict=True):
            # An unmapped class lands in the spare last column.
            row[[self._output_indices[label] for label in sample.get('ignored_labels', ())]] = True
        return torch.from_numpy(flags[:, :-1]).to(self.device) if flags[:, :-1].any() else None

    def merge_ignored_logits(self, logits: Tensor, background_mask: Tensor) -> Tensor:
        """Where `background_mask` is set, count each image's ignored classes as background.

        Args:
            logits: (images, n, outputs + 1), with the background last.
            background_mask: (images, n).
        """
        if self.ignored_outputs is None:
            return logits
        ignored = self.ignored_outputs[:, None] & background_mask[..., None]
        class_logits, background_logits = logits[..., :-1], logits[..., -1:]
        merged = torch.cat([class_logits.masked_fill(~ignored, MASKED_LOGIT), background_logits], -1)
        return torch.cat([class_logits.masked_fill(ignored, MASKED_LOGIT), merged.logsumexp(-1, True)], -1)

    def crop_masks(self, rois: Tensor, gt_inds: Tensor, size: Sequence[int]) -> Tensor:
        """Return the (RoIs, *size) binary mask of object `gt_inds` of its image within each of `rois`."""
        flat_inds = rois[:, 0].long() * self.labels.shape[1] + gt_inds
        unique_inds, mask_inds = np.unique(flat_inds.cpu().numpy(), return_inverse=True)
        targets = rois.new_empty(len(rois), *size)
        for start, masks in self.iter_masks(unique_inds):
            roi_inds = np.flatnonzero((mask_inds >= start) & (mask_inds < start + len(masks)))
            indices = torch.from_numpy(np.stack([roi_inds, mask_inds[roi_inds] - start])).to(self.device)
            crops = torch.cat([indices[1, :, None], rois[indices[0], 1:]], dim=1)
            pooled = roi_align(masks[:, None], crops, size, sampling_ratio=0, aligned=True)
            targets[indices[0]] = (pooled[:, 0] >= 0.5).float()
        return targets

    def resize_masks(self, size: Sequence[int]) -> Tensor:
        """Return the (images, objects, *size) boolean masks of all objects."""
        chunks = [
            functional.interpolate(masks[None], size, mode='bilinear')[0] > 0.5
            for _, masks in self.iter_masks(np.arange(self.labels.numel()))
        ]
        return cat_tensors(chunks).unflatten(0, self.labels.shape)

    def iter_masks(self, flat_inds: np.ndarray) -> Iterator[tuple[int, Tensor]]:
        """Yield the float masks at ascending indices into `labels.flatten()`, in chunks with offsets."""
        height, width = self.input_shape
        chunk_size = max(MAX_MASK_PIXELS // (height * width), 1)
        for start in range(0, len(flat_inds), chunk_size):
            image_inds, gt_inds = np.divmod(flat_inds[start : start + chunk_size], self.labels.shape[1])
            chunk = np.zeros((len(gt_inds), height, width), np.uint8)
            for image_index, sample in enumerate(self.samples):
                rows = (image_inds == image_index) & (gt_inds < len(sample.gt_instances))
                if rows.any():
                    masks = sample.gt_instances.masks
                    chunk[rows, : masks.height, : masks.width] = masks[gt_inds[rows]].to_ndarray()
            yield start, torch.from_numpy(chunk).to(self.device, non_blocking=True).float()
