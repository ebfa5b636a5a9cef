"""What the engine, the hooks and the inferencer need from every detector."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from mmcv.cnn import ConvAWS2d, ConvWS2d
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor

from mmcis.compat.onednn import guard_strided_convs
from mmcis.models.layers.backbone_features import BackboneFeatures, StageShape
from mmcis.models.task_modules.candidates import Candidates, get_output_shape, merge_candidates
from mmcis.models.task_modules.detection_limits import get_proposal_limit, override_test_limits
from mmcis.structures.label_map import LabelMap
from mmcis.structures.scenario import Scenario
from mmcis.utils.errors import InputError

if TYPE_CHECKING:
    from mmcis.models.distillers.base import BaseDistiller

#: The side of the blank image on which a model is probed.
PROBE_SIZE = 128
#: An object takes several proposals. So the proposal limit may be hiding objects once a predictor has one
#: detection above `DENSE_SCORE_THR` for every `PROPOSALS_PER_OBJECT` proposals, and `MIN_DENSE_COUNT` in all.
PROPOSALS_PER_OBJECT, DENSE_SCORE_THR, MIN_DENSE_COUNT = 5, 0.3, 20


class BaseIncrementalDetector(BaseDetector):
    """An mmdet detector whose classes arrive in steps.

    A subclass takes mmdet's arguments for its detector except `num_classes`, and the two entries of
    `LabelMap.to_cfg`. Labels, in and out, are indices into `scenario.classes`. A training label of an earlier
    step marks a known object: a detector may learn from it or ignore it, but never treats it as background.
    """

    label_map: LabelMap
    #: Not a submodule, so that its teachers are never saved, optimized, wrapped or copied.
    distiller: BaseDistiller | None = None

    def _finish_init(self, label_map: LabelMap, init_args: dict[str, Any]) -> None:
        self.label_map, self.init_args = label_map, copy.deepcopy(init_args)
        guard_strided_convs(self)

    @property
    def scenario(self) -> Scenario:
        return self.label_map.scenario

    @property
    @abstractmethod
    def max_detections(self) -> int:
        """The limit that `predict` applies to an image. A value below 1 is no limit."""

    @abstractmethod
    def extract_backbone_features(self, inputs: Tensor) -> BackboneFeatures: ...

    @abstractmethod
    def detect(
        self, features: BackboneFeatures, samples: SampleList, rescale: bool
    ) -> list[list[Candidates]]:
        """Return, for each image, a set of candidates for each predictor, or one for several."""

    def get_model_cfg(self) -> dict[str, Any]:
        """Return a config that builds a model for this one's `state_dict`."""
        return {'type': type(self).__name__, **self.label_map.to_cfg(), **copy.deepcopy(self.init_args)}

    def rename_classes(self, new_names: Mapping[str, str | None]) -> BaseIncrementalDetector:
        """Apply `LabelMap.rename_classes`, and return the model that remains."""
        self.label_map = self.label_map.rename_classes(new_names)
        return self

    def set_distiller(self, distiller: BaseDistiller | None) -> None:
        object.__setattr__(self, 'distiller', distiller)

    @contextmanager
    def offload_frozen_modules(self) -> Iterator[None]:
        """Encloses a training phase, in which a detector may remove the modules that do not train."""
        yield

    @torch.no_grad()
    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        candidates = self.detect(self.extract_backbone_features(batch_inputs), batch_data_samples, rescale)
        return self._add_predictions(batch_data_samples, candidates, rescale, self.max_detections)

    @torch.no_grad()
    def predict_all(self, data_batch: dict[str, Any], *, score_thr: float, max_detections: int) -> SampleList:
        """As `test_step`, but with every detection above `score_thr`, whatever caps `test_cfg` has.

        The detections come best first. Masks that would take much memory are `LazyMasks`.
        """
        data = self.data_preprocessor(data_batch, False)
        features, samples = self.extract_backbone_features(data['inputs']), data['data_samples']
        proposal_limit, scale = get_proposal_limit(self), 1
        while True:
            with override_test_limits(
                self, score_thr=score_thr, max_detections=max_detections, proposal_scale=scale
            ):
                candidates = self.detect(features, samples, rescale=True)
            count = max(int((part.scores > DENSE_SCORE_THR).sum()) for image in candidates for part in image)
            is_dense = MIN_DENSE_COUNT <= count < max_detections
            if not (is_dense and proposal_limit and count * PROPOSALS_PER_OBJECT >= proposal_limit * scale):
                return self._add_predictions(samples, candidates, True, max_detections, lazy=True)
            scale *= 4

    def _add_predictions(
        self,
        samples: SampleList,
        candidates: Sequence[Sequence[Candidates]],
        rescale: bool,
        max_detections: int,
        lazy: bool = False,
    ) -> SampleList:
        for sample, candidate_sets in zip(samples, candidates, strict=True):
            shape = get_output_shape(sample, rescale)
            sample.pred_instances = merge_candidates(candidate_sets, shape, max_detections, lazy)
        return samples

    @cached_property
    def stage_shapes(self) -> list[StageShape]:
        """The channels and the stride of each of `BackboneFeatures.stages`."""
        with self._probe() as inputs:
            stages = self.extract_backbone_features(inputs).stages
        return [StageShape(stage.shape[1], round(PROBE_SIZE / stage.shape[2])) for stage in stages]

    def check_runnable(self) -> None:
        """Raise an `InputError` if prediction needs an op that this installation lacks."""
        shape = (PROBE_SIZE, PROBE_SIZE)
        sample = DetDataSample(metainfo=dict.fromkeys(('img_shape', 'pad_shape', 'batch_input_shape'), shape))
        with (
            self._probe() as inputs,
            override_test_limits(self, score_thr=0, max_detections=1, proposal_scale=0),
        ):
            self.predict(inputs, [sample], rescale=False)

    @contextmanager
    def _probe(self) -> Iterator[Tensor]:
        """Yield a blank image, with the model in a mode that changes no statistics."""
        modes = [(module, module.training) for module in self.modules()]
        try:
            for module, _ in modes:
                module.training = False
            with torch.no_grad():
                yield torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE, device=next(self.parameters()).device)
        except NotImplementedError as error:
            raise InputError(f'The model cannot run here. {error}') from error
        finally:
            for module, is_training in modes:
                module.training = is_training

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> BaseIncrementalDetector:
        if self.distiller:
            self.distiller._apply(fn, recurse)
        super()._apply(fn, recurse)
        for module in self.modules():
            # Weight standardization calls `view`, which fails on a channels-last weight.
            if isinstance(module, ConvWS2d | ConvAWS2d):
                module.weight.data = module.weight.data.contiguous()
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), 'distiller': None}
