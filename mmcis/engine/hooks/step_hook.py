"""The hook points that the loop over steps adds to mmengine's."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from mmengine.hooks import Hook

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner
    from mmcis.evaluation.metric import ClassAPMetric

HookT = TypeVar('HookT', bound=Hook)


class StepHook(Hook):
    """A hook that acts between steps. Hooks run in order of `priority`."""

    #: The phases of `schedule` that this hook trains in every increment, through `runner.train_phase`.
    phases: tuple[str, ...] = ()
    #: Whether the existing model never trains again, which leaves nothing to distill, branch or average.
    freezes_model = False
    #: Whether `runner.new_classes` may include classes that the model has.
    can_update_classes = False
    #: Whether a step's training is independent of earlier increments. All increments then take the same seed,
    #: so that adding classes in turn gives the weights of adding them separately and merging.
    ignores_earlier_steps = False

    def check_compatibility(self, runner: ScenarioRunner) -> None:
        """Called once, before any training. Raise an `InputError` if the hook does not fit the run.

        `runner.detector` is the model that the first increment will start from, possibly untrained.
        """

    def before_increment(self, runner: ScenarioRunner) -> None:
        """Called as each step after the first begins, before its optimizer and wrapper exist.

        `runner.detector` comes from the last step's checkpoint, and may be replaced. Once all hooks have run,
        it must have outputs for `runner.new_classes`. A resumed run calls this again with the same seed.
        """

    def before_evaluation(self, runner: ScenarioRunner, extra_metrics: list[ClassAPMetric]) -> None:
        """Called before a step is evaluated. Metrics appended to `extra_metrics` process its predictions."""

    def after_step(self, runner: ScenarioRunner) -> None:
        """Called once any step, the first too, is trained, saved and evaluated.

        What a hook adds to `runner.record` goes into that step's entry of `results.json`. Changes to
        `runner.detector` do not reach the next step.
        """


def find_hooks(runner: ScenarioRunner, hook_type: type[HookT]) -> list[HookT]:
    return [hook for hook in runner.hooks if isinstance(hook, hook_type)]
