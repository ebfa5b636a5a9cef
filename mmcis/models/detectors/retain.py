"""A frozen detector, and an adapter for each later step."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.structures import SampleList
from torch import Tensor, nn

from mmcis.models.adapters.dense_adapter import DenseAdapter
from mmcis.models.adapters.feature_cache import FeatureCache
from mmcis.models.adapters.feature_source import FeatureSource
from mmcis.models.adapters.fusion import DEFAULT_INSTANCE_COUNT, compute_fusion_weights, fuse_candidates
from mmcis.models.adapters.rescoring import resolve_conflicts
from mmcis.models.builder import build_detector
from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.models.layers.backbone_features import BackboneFeatures
from mmcis.models.layers.packed_conv import build_inference_copy
from mmcis.models.task_modules.candidates import Candidates, get_output_shape
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.registry import MODELS
from mmcis.structures.label_map import LabelMap, OutputNames

#: The lowest score that counts toward the mean score of an updated class.
FUSION_SCORE_THR = 0.05


class RetainDetector(BaseIncrementalDetector):
    """Its predictors are those of the frozen `base`, and then its `adapters`, of which the last trains."""

    def __init__(self, base: BaseIncrementalDetector) -> None:
        super().__init__(data_preprocessor=base.data_preprocessor)
        self.base, self.label_map = base.eval(), base.label_map
        self.adapters: Any = nn.ModuleList()
        self.adapter_cfgs: list[dict[str, Any]] = []
        self.encoder: Any = None
        self.encoder_cfg: dict[str, Any] | None = None
        #: Pairs of class names that may label the same object.
        self.overlaps: list[list[str]] = []
        #: Holds the last adapter's inputs until its training phase ends.
        self.feature_cache: FeatureCache | None = None
        #: In a training phase, the base and the encoder that compute those inputs. They are not submodules.
        self._frozen_modules: tuple[BaseIncrementalDetector, Any] | None = None

    @classmethod
    def wrap(cls, detector: BaseIncrementalDetector) -> RetainDetector:
        return detector if isinstance(detector, cls) else cls(detector)

    @property
    def max_detections(self) -> int:
        return self.base.max_detections

    @property
    def adapter_outputs(self) -> tuple[OutputNames, ...]:
        return self.label_map.predictors[len(self.label_map.predictors) - len(self.adapters) :]

    def get_model_cfg(self) -> dict[str, Any]:
        base_cfg = self.base.get_model_cfg()
        own_cfg: dict[str, Any] = {
            'type': type(self).__name__,
            'base_type': base_cfg['type'],
            'adapters': self.adapter_cfgs,
        }
        if self.encoder_cfg:
            own_cfg['adapter_encoder'] = self.encoder_cfg
        if self.overlaps:
            own_cfg['overlaps'] = self.overlaps
        return base_cfg | self.label_map.to_cfg() | copy.deepcopy(own_cfg)

    def add_encoder(self, encoder_cfg: Mapping[str, Any]) -> Any:
        """Build the encoder that adapters share, and return it for the caller to load its weights."""
        self.encoder_cfg = dict(encoder_cfg)
        self.encoder = MODELS.build(dict(encoder_cfg)).eval()
        return self.encoder

    def add_overlaps(self, pairs: Sequence[Sequence[str]]) -> None:
        self.overlaps = sorted(map(list, {tuple(sorted(pair)) for pair in (*self.overlaps, *pairs)}))

    def add_adapter(self, names: Sequence[str], adapter_cfg: Mapping[str, Any]) -> None:
        """Begin a step with a new adapter for `names`. It updates those that the model already has."""
        self._append_adapter(adapter_cfg, len(names))
        self.label_map = self.label_map.add_predictor().add_step(names)

    def _append_adapter(self, adapter_cfg: Mapping[str, Any], num_classes: int) -> None:
        default_args = {'base': self.base, 'num_classes': num_classes}
        if adapter_cfg.get('use_encoder'):
            default_args['encoder'] = self.encoder
        self.adapters.append(MODELS.build(dict(adapter_cfg), default_args=default_args))
        self.adapter_cfgs.append(copy.deepcopy(dict(adapter_cfg)))

    def rename_classes(self, new_names: Mapping[str, str | None]) -> BaseIncrementalDetector:
        """It also drops the adapters that report no class, and an encoder that no adapter reads."""
        self.base.rename_classes(new_names)
        super().rename_classes(new_names)
        kept_inds = [index for index, outputs in enumerate(self.adapter_outputs) if any(outputs)]
        if not kept_inds:
            return self.base
        kept_outputs = [self.adapter_outputs[index] for index in kept_inds]
        self.label_map = LabelMap(self.scenario, (*self.base.label_map.predictors, *kept_outputs))
        self.adapters = nn.ModuleList(self.adapters[index] for index in kept_inds)
        self.adapter_cfgs = [self.adapter_cfgs[index] for index in kept_inds]
        if not any(cfg.get('use_encoder') for cfg in self.adapter_cfgs):
            self.encoder = self.encoder_cfg = None
        pairs, self.overlaps = [[new_names.get(name) or '' for name in pair] for pair in self.overlaps], []
        self.add_overlaps([pair for pair in pairs if all(pair)])
        return self

    @contextmanager
    def offload_frozen_modules(self) -> Iterator[None]:
        """Only the last adapter stays in the model. An inference copy of the base computes its inputs."""
        device, base, adapters = next(self.parameters()).device, self.base, self.adapters
        encoder, self.encoder = self.encoder, None
        with base.offload_frozen_modules():
            self._frozen_modules = (build_inference_copy(base), encoder)
        del self.base
        self.adapters = adapters[-1:]
        try:
            nn.ModuleList([*base.children(), *adapters[:-1]]).cpu()
            self.data_preprocessor.to(device)
            yield
        finally:
            del self.adapters
            self.base, self.adapters, self.encoder = base.to(device), adapters.to(device), encoder
            if self.feature_cache:
                self.feature_cache.close()
            self._frozen_modules = self.feature_cache = None

    def train(self, mode: bool = True) -> RetainDetector:
        self.training = mode
        self.adapters.train(mode)
        return self

    @torch.no_grad()
    def extract_backbone_features(self, inputs: Tensor) -> BackboneFeatures:
        base = self._frozen_modules[0] if self._frozen_modules else self.base
        features = base.extract_backbone_features(inputs)
        return BackboneFeatures(inputs, features.trunk, torch.no_grad()(features.compute_stages))

    def _build_source(self, inputs: Tensor, samples: SampleList) -> FeatureSource:
        return FeatureSource(
            inputs,
            samples,
            extract_backbone_features=self.extract_backbone_features,
            data_preprocessor=self.data_preprocessor,
            encoder=self._frozen_modules[1] if self._frozen_modules else self.encoder,
            cache=self.feature_cache,
        )

    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        return self.base.extract_feat(batch_inputs)

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        gt = GroundTruthBatch(batch_data_samples, self.label_map, self.label_map.predictors[-1])
        return self.adapters[-1].loss(self._build_source(batch_inputs, batch_data_samples), gt)

    def detect(
        self, features: BackboneFeatures, samples: SampleList, rescale: bool
    ) -> list[list[Candidates]]:
        base_labels = self.label_map.get_labels(self.base.scenario.classes)
        results = [
            [candidates.map_labels(base_labels) for candidates in image]
            for image in self.base.detect(features, samples, rescale)
        ]
        source = self._build_source(features.inputs, samples)
        source.backbone_features = features
        for adapter, outputs in zip(self.adapters, self.adapter_outputs, strict=True):
            labels = self.label_map.get_labels(outputs)
            for image, candidates in zip(results, adapter.detect(source, samples, rescale), strict=True):
                image.append(candidates.map_labels(labels))
        num_base_sets = len(results[0]) - len(self.adapters)
        if weights := self._compute_fusion_weights(num_base_sets):
            results = [fuse_candidates(image, weights) for image in results]
        score_thrs = [None] * num_base_sets + [
            adapter.test_cfg.score_thr if isinstance(adapter, DenseAdapter) else None
            for adapter in self.adapters
        ]
        # A gate on the backbone's features passes too many objects of other classes to overrule their steps.
        deferring_inds = [
            index
            for index, adapter in enumerate(self.adapters, num_base_sets)
            if isinstance(adapter, DenseAdapter) and not adapter.request.with_tokens
        ]
        overlaps = {frozenset(self.label_map.get_labels(pair)) for pair in self.overlaps}
        return [
            resolve_conflicts(image, score_thrs, get_output_shape(sample, rescale), overlaps, deferring_inds)
            for image, sample in zip(results, samples, strict=True)
        ]

    def predict_all(self, data_batch: dict[str, Any], *, score_thr: float, max_detections: int) -> SampleList:
        if not self.label_map.updated_classes:
            return super().predict_all(data_batch, score_thr=score_thr, max_detections=max_detections)
        # A predictor's score below `score_thr` still counts toward a mean.
        samples = super().predict_all(
            data_batch, score_thr=min(score_thr, FUSION_SCORE_THR), max_detections=max_detections
        )
        for sample in samples:
            instances = sample.pred_instances
            sample.pred_instances = instances[: int((instances.scores > score_thr).sum())]
        return samples

    def _compute_fusion_weights(self, num_base_sets: int) -> dict[int, list[float]]:
        """Return, for the label of each updated class, a weight for each candidate set of an image."""
        names, weights = self.label_map.updated_classes, {}
        if not names:
            return {}
        counts: list[dict[Any, float]] = [dict.fromkeys(self.base.scenario.classes, DEFAULT_INSTANCE_COUNT)]
        for adapter, outputs in zip(self.adapters, self.adapter_outputs, strict=True):
            counts.append(dict.fromkeys(outputs, DEFAULT_INSTANCE_COUNT))
            if isinstance(adapter, DenseAdapter):
                counts[-1].update(
                    zip(outputs, adapter.statistics.instance_counts.clamp(min=1).tolist(), strict=True)
                )
        for name, label in zip(names, self.label_map.get_labels(names), strict=True):
            base_weight, *adapter_weights = compute_fusion_weights([entry.get(name, 0) for entry in counts])
            # Only one of the base's sets has the class.
            weights[label] = [base_weight] * num_base_sets + adapter_weights
        return weights

    def _forward(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> tuple[Any, ...]:
        """Return the base's outputs, and then each adapter's."""
        source = self._build_source(batch_inputs, batch_data_samples)
        adapter_outputs = [adapter.forward_tensors(source, batch_data_samples) for adapter in self.adapters]
        return (*self.base._forward(batch_inputs, batch_data_samples), *adapter_outputs)


@MODELS.register_module('RetainDetector')
def build_retain_detector(
    *,
    steps: Sequence[Sequence[str]],
    label_map: Sequence[Sequence[str | None]],
    base_type: str,
    adapters: Sequence[Mapping[str, Any]],
    adapter_encoder: Mapping[str, Any] | None = None,
    overlaps: Sequence[Sequence[str]] = (),
    **base_kwargs: Any,
) -> RetainDetector:
    """The base's arguments are not nested, so that mmdet's tools and overrides find `model.backbone`."""
    labels = LabelMap.from_cfg(steps, label_map)
    num_base_predictors = len(labels.predictors) - len(adapters)
    base_cfg = {'type': base_type, **labels.select_predictors(num_base_predictors).to_cfg(), **base_kwargs}
    detector = RetainDetector(build_detector(base_cfg))
    if adapter_encoder:
        detector.add_encoder(adapter_encoder)
    detector.add_overlaps(overlaps)
    for adapter_cfg, outputs in zip(adapters, labels.predictors[num_base_predictors:], strict=True):
        detector._append_adapter(adapter_cfg, len(outputs))
    detector.label_map = labels
    return detector
