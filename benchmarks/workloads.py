"""The training and prediction cases, on car parts images.

Weights are random, since the work does not depend on them, except through the number of detections.
The classifier is therefore calibrated to give as many as a trained one.
"""

import copy
import itertools
from pathlib import Path
from types import SimpleNamespace

import torch
from mmdet.models import StandardRoIHead
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.optim import build_optim_wrapper as stock_optim_wrapper
from mmengine.runner import get_priority
from plain.mask_rcnn import PlainYKD
from plain.yolact import to_plain
from timing import time_alternately

from mmcis.config import load_config
from mmcis.config.schedule import plan_phase
from mmcis.datasets.loading import read_annotations
from mmcis.datasets.step_dataset import StepDataset
from mmcis.engine.optimizer import build_optim_wrapper
from mmcis.engine.runtime import get_method_hooks
from mmcis.models import DenseAdapter
from mmcis.models.builder import build_detector
from mmcis.models.layers.packed_conv import build_inference_copy
from mmcis.registry import HOOKS
from mmcis.structures.scenario import Scenario
from mmcis.utils.config_tree import to_builtin
from mmcis.utils.logging import suppress_logging

CONFIGS = Path(__file__).parents[1] / 'configs'
#: The fraction of (proposal, class) pairs above the score threshold.
CANDIDATE_RATIO = 0.03
#: The number of boxes for which each `DenseAdapter` computes a mask.
ADAPTER_CANDIDATES = 30


class Workload:
    """A config's model after `num_increments` steps of `classes_per_step` classes, and its batches."""

    def __init__(
        self, config, data, *, num_increments, classes_per_step, size=None, batch=None, options=None
    ):
        self.cfg = cfg = load_config(CONFIGS / config, options)
        self.batch_size = batch or cfg.train_dataloader.batch_size
        annotations = read_annotations(
            dict(data_root=str(data), ann_file='val.json', data_prefix=dict(img='val'))
        )
        names = list(annotations.classes)
        base = len(names) - num_increments * classes_per_step
        torch.manual_seed(0)
        self.detector = build_detector({**to_builtin(cfg.model), 'steps': [names[:base]]})
        self.new_classes = names[:base]
        starts = range(base, len(names), classes_per_step)
        self.scenario = Scenario.from_steps(
            [names[:base], *(names[i : i + classes_per_step] for i in starts)]
        )
        self.plan = SimpleNamespace(
            train=annotations,
            get_phase=lambda step, name: SimpleNamespace(iters=1),
            get_trained_classes=self.scenario.steps.__getitem__,
        )
        self.work_dir = None
        hooks = sorted(
            map(HOOKS.build, get_method_hooks(cfg).values()), key=lambda hook: get_priority(hook.priority)
        )
        for step in range(1, len(self.scenario)):
            self.step, self.new_classes = step, list(self.scenario.steps[step])
            self.detector.set_distiller(None)
            for hook in hooks:
                hook.before_increment(self)
        self.detector.to(get_device(), memory_format=torch.channels_last)
        pipeline = to_builtin(cfg.train_dataloader.dataset.pipeline)
        for transform in pipeline:
            if size and transform['type'] == 'Resize':
                transform.update(scale=size, keep_ratio=False)
        self.dataset = StepDataset(annotations, classes=names, learn=self.new_classes, pipeline=pipeline)

    def train_phase(self, name, detector):
        """Hooks take this object for the runner. An expert's cost does not depend on training."""

    def load_batches(self, size, count=8):
        """Loaded ahead, and copied for each use: loading is timed by the `scenario` case."""
        samples = (self.dataset[index % len(self.dataset), index] for index in itertools.count())
        loaded = [pseudo_collate(list(itertools.islice(samples, size))) for _ in range(count)]
        return lambda round_index: copy.deepcopy(loaded[round_index % count])

    def make_train_step(self, model, amp=False):
        """One iteration of `model`, as mmcis's runner or as mmdet's would run it."""
        recipe = plan_phase(
            self.cfg.schedule, 'increment', step=1, num_classes=1, num_images=1, batch_size=self.batch_size
        ).optim_wrapper
        recipe['optimizer']['lr'] = 1e-7
        with suppress_logging():
            is_mmcis = model is self.detector
            wrapper = (
                build_optim_wrapper(model, recipe, amp) if is_mmcis else stock_optim_wrapper(model, recipe)
            )
        batch = self.load_batches(self.batch_size)
        model.train()
        return lambda round_index: model.train_step(batch(round_index), wrapper)

    def make_test_step(self, model):
        batch = self.load_batches(1)
        model.eval()
        return torch.no_grad()(lambda round_index: model.test_step(batch(round_index)))

    @torch.no_grad()
    def calibrate(self):
        self.detector.set_distiller(None)
        for module in self.detector.modules():
            if isinstance(module, StandardRoIHead):
                self._calibrate(module)
            elif isinstance(module, DenseAdapter):
                module.network.conv_cls.bias.zero_()
                module.test_cfg.max_per_img = ADAPTER_CANDIDATES

    def _calibrate(self, roi_head):
        classifier, inputs_seen = roi_head.bbox_head.fc_cls, []
        handle = classifier.register_forward_pre_hook(lambda _, inputs: inputs_seen.append(inputs[0]))
        self.make_test_step(self.detector)(0)
        handle.remove()
        features = torch.cat(inputs_seen)
        classifier.weight.normal_()
        classifier.weight *= 3 / (features @ classifier.weight.T).std(0)[:, None]
        classifier.weight[-1] = 0
        classifier.bias.copy_(-(features @ classifier.weight.T).mean(0))
        threshold = roi_head.test_cfg.score_thr
        while (classifier(features).softmax(1)[:, :-1] > threshold).float().mean() > CANDIDATE_RATIO:
            classifier.bias[-1] += 0.25


def time_training(workload, num_rounds, num_warmup, amp=False):
    is_yolact = workload.cfg.model.type == 'IncrementalYOLACT'
    baseline = (
        to_plain(workload.detector)
        if is_yolact
        else PlainYKD.from_detector(workload.detector).to(get_device())
    )
    if not is_yolact:
        del baseline.branches
    with workload.detector.offload_frozen_modules():
        return time_alternately(
            workload.make_train_step(baseline),
            workload.make_train_step(workload.detector, amp),
            num_rounds,
            num_warmup,
        )


def time_prediction(workload, num_rounds, num_warmup):
    workload.calibrate()
    baseline, candidate = (
        workload.make_test_step(PlainYKD.from_detector(workload.detector).to(get_device())),
        workload.make_test_step(build_inference_copy(workload.detector)),
    )
    counts = []
    row = time_alternately(
        baseline,
        lambda round_index: counts.append(len(candidate(round_index)[0].pred_instances)),
        num_rounds,
        num_warmup,
    )
    return {**row, 'detections': round(sum(counts) / len(counts))}


def time_training_growth(first, later, num_rounds):
    """A training iteration at a later step (as mmcis) against one at the first (as the baseline)."""
    with first.detector.offload_frozen_modules(), later.detector.offload_frozen_modules():
        return time_alternately(
            first.make_train_step(first.detector), later.make_train_step(later.detector), num_rounds, 3
        )


def time_prediction_growth(first, later, num_rounds):
    for workload in (first, later):
        workload.calibrate()
    predictors = [
        workload.make_test_step(build_inference_copy(workload.detector)) for workload in (first, later)
    ]
    return time_alternately(*predictors, num_rounds, 3)
