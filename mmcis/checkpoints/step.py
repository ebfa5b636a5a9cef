"""`step_<t>.pth`: the model after a step, with all that predicting or extending needs."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from mmcis import __version__
from mmcis.checkpoints import storage
from mmcis.checkpoints.migration import migrate_model_cfg, migrate_state_dict
from mmcis.checkpoints.mmdet_files import build_dataset_meta, build_inference_config
from mmcis.checkpoints.validation import copy_literal_tree, validate_model_cfg, validate_pipeline
from mmcis.checkpoints.weights import BoundedConstruction, load_weights, validate_state_dict
from mmcis.config.serialization import format_config
from mmcis.models.builder import build_detector
from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.models.families import INIT_KEYS
from mmcis.structures.scenario import Scenario
from mmcis.utils.config_tree import remove_keys, to_builtin
from mmcis.utils.errors import InputError
from mmcis.utils.files import write_text

FORMAT_VERSION = 2


def is_step_checkpoint(content: Mapping[str, Any]) -> bool:
    return isinstance(content.get('meta'), dict) and 'format_version' in content['meta']


def _validate_score_thrs(score_thrs: Any, origin: str) -> dict[str, float]:
    if not isinstance(score_thrs, dict) or not all(
        isinstance(name, str) and type(value) in (int, float) and 0 <= value <= 1
        for name, value in score_thrs.items()
    ):
        raise InputError(f'{origin} is corrupt: `score_thrs` must map class names to numbers in [0, 1].')
    return score_thrs


@dataclass
class StepCheckpoint:
    model_cfg: dict[str, Any]
    #: Ordered by the names under which the tensors were stored.
    state_dict: dict[str, torch.Tensor]
    test_pipeline: list[dict[str, Any]]
    train_seconds: float | None = None
    #: The file that it was read from, for messages.
    origin: str = field(default='the checkpoint', compare=False)
    #: The score threshold that validation gave each class, by name. A class may have none.
    score_thrs: dict[str, float] = field(default_factory=dict)

    @property
    def scenario(self) -> Scenario:
        return Scenario.from_steps(self.model_cfg['steps'])

    @property
    def step(self) -> int:
        return len(self.scenario) - 1

    @property
    def weights_digest(self) -> str:
        """A hash of the weights, which does not depend on the names that a migration gives them."""
        digest = hashlib.sha256()
        for tensor in self.state_dict.values():
            digest.update(tensor.float().contiguous().numpy().tobytes())
        return digest.hexdigest()[:24]

    @classmethod
    def from_detector(
        cls,
        detector: BaseIncrementalDetector,
        test_pipeline: Sequence[Mapping[str, Any]],
        train_seconds: float | None = None,
    ) -> StepCheckpoint:
        weights = {name: tensor.cpu().contiguous() for name, tensor in sorted(detector.state_dict().items())}
        pipeline = validate_pipeline(test_pipeline, 'The test pipeline')
        return cls(to_builtin(detector.get_model_cfg()), weights, pipeline, train_seconds)

    @classmethod
    def load(cls, path: str | os.PathLike) -> StepCheckpoint:
        content = storage.load(path, skip_objects=True)
        if not is_step_checkpoint(content):
            hint = " One of mmdet's can be extended, or used to predict." * ('state_dict' in content)
            raise InputError(f'{path} is not an mmcis step checkpoint.{hint}')
        return cls.from_content(content, os.fspath(path))

    @classmethod
    def from_content(cls, content: Mapping[str, Any], origin: str) -> StepCheckpoint:
        """Validate and migrate what `storage.load` read from a step checkpoint, none of which is trusted."""
        meta = content['meta']
        version, seconds = meta['format_version'], meta.get('train_seconds')
        if type(version) is not int or version < 1 or not isinstance(seconds, int | float | None):
            raise InputError(f'{origin} is corrupt or not an mmcis step checkpoint.')
        if version > FORMAT_VERSION:
            raise InputError(
                f'{origin} has format version {version}, and mmcis {__version__} reads up to '
                f'{FORMAT_VERSION}. Upgrade mmcis.'
            )
        description = f'The model in {origin}'
        model_cfg = copy_literal_tree(meta.get('model'), description)
        weights = dict(sorted(validate_state_dict(content.get('state_dict'), origin).items()))
        if version == 1:
            try:
                model_cfg, weights = migrate_model_cfg(model_cfg), migrate_state_dict(weights)
            except (AttributeError, LookupError, TypeError) as error:
                raise InputError(f'{description} does not list the class names of each step.') from error
        return cls(
            validate_model_cfg(model_cfg, description),
            weights,
            validate_pipeline(meta.get('test_pipeline'), f'The test pipeline in {origin}'),
            seconds,
            origin,
            _validate_score_thrs(meta.get('score_thrs', {}), origin),
        )

    def save(self, path: str | os.PathLike) -> None:
        """Write the checkpoint, and beside it the model as a config for mmdet's own tools."""
        classes = self.scenario.classes
        meta = {
            'format_version': FORMAT_VERSION,
            'mmcis_version': __version__,
            'step': self.step,
            'model': self.model_cfg,
            'test_pipeline': self.test_pipeline,
            'train_seconds': self.train_seconds,
            'score_thrs': {name: self.score_thrs[name] for name in classes if name in self.score_thrs},
            'dataset_meta': build_dataset_meta(classes),
        }
        model_cfg = {'_scope_': 'mmcis', **self.model_cfg}
        config = build_inference_config(model_cfg, self.test_pipeline, classes, scope='mmcis')
        write_text(Path(path).with_suffix('.py'), format_config(config))
        storage.save({'meta': meta, 'state_dict': self.state_dict}, path)

    def remove_init_cfg(self) -> StepCheckpoint:
        """Return a copy with no `init_cfg`, from which `init_weights` would fetch what the file names."""
        return replace(self, model_cfg=remove_keys(self.model_cfg, INIT_KEYS))

    def build(self, device: str | torch.device = 'cpu') -> BaseIncrementalDetector:
        """Return the model, in eval mode."""
        try:
            with BoundedConstruction(self.state_dict):
                detector = build_detector(self.model_cfg)
            if not isinstance(detector, BaseIncrementalDetector):
                raise InputError('it is not an incremental detector.')
            load_weights(detector, self.state_dict)
        except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f'Cannot build the model in {self.origin}: {error}') from error
        return detector.to(device).to(memory_format=torch.channels_last).eval()


def load_detector(path: str | os.PathLike, device: str | torch.device = 'cpu') -> BaseIncrementalDetector:
    return StepCheckpoint.load(path).remove_init_cfg().build(device)
