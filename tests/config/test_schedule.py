import pytest
from engine import runs

from mmcis.config.schedule import check_schedule, plan_phase
from mmcis.engine.phase_loop import PhaseLoop
from mmcis.utils.errors import InputError


def make_schedule(optimizer='SGD', accumulation=1, **overrides):
    wrapper = dict(optimizer=dict(type=optimizer), accumulative_counts=accumulation)
    phase_cfg = dict(iters=1000, lr=0.01, warmup=dict(iters=100), decay=[0.6, 0.9], optim_wrapper=wrapper)
    return dict(batch_size=4, base=phase_cfg | overrides)


def plan_base_phase(schedule, classes=1, batch=4, **overrides):
    check_schedule(schedule)
    return plan_phase(schedule, 'base', step=0, num_classes=classes, batch_size=batch, **overrides)


@pytest.mark.parametrize(
    ('optimizer', 'batch', 'accumulation', 'max_iters', 'iters', 'lr', 'warmup', 'milestones'),
    [
        ('SGD', 4, 1, None, 1000, 0.01, 100, [600, 900]),
        ('SGD', 16, 1, None, 250, 0.04, 25, [150, 225]),
        ('AdamW', 16, 1, None, 250, 0.02, 25, [150, 225]),
        ('SGD', 1, 1, None, 4000, 0.0025, 400, [2400, 3600]),
        # Four batches of one make the phase_cfg's update.
        ('SGD', 1, 4, None, 4000, 0.01, 400, [2400, 3600]),
        ('SGD', 4, 1, 50, 50, 0.01, 5, [30, 45]),
        ('SGD', 8, 1, 5000, 500, 0.02, 50, [300, 450]),
    ],
)
def test_schedule_scales_with_batch_size(
    optimizer, batch, accumulation, max_iters, iters, lr, warmup, milestones
):
    phase = plan_base_phase(make_schedule(optimizer, accumulation), batch=batch, max_iters=max_iters)
    assert (phase.iters, phase.optim_wrapper['optimizer']['lr']) == (iters, pytest.approx(lr))
    assert (phase.param_scheduler[0]['end'], phase.param_scheduler[1]['milestones']) == (warmup, milestones)


@pytest.mark.parametrize(('classes', 'iters'), [(1, 2500), (2, 4375), (5, 10000), (10, 10000)])
def test_iterations_are_interpolated_by_class_count(classes, iters):
    assert plan_base_phase(make_schedule(iters=[(5, 10000), (1, 2500)]), classes).iters == iters


def test_iterations_follow_a_formula_of_classes_and_images():
    schedule = make_schedule(iters=dict(constant=150, per_class=50, per_image=1.5))
    assert plan_base_phase(schedule, 2, num_images=100).iters == 400


@pytest.mark.parametrize(
    ('schedule', 'cause'),
    [
        (make_schedule(iters=dict(per_img=1)), 'iters.per_image'),
        (make_schedule(iters=dict(constant=0)), 'base.iters'),
        (make_schedule(iters=0), 'base.iters'),
        (make_schedule(iters=[100, 200]), 'base.iters'),
        (make_schedule(lr='0.1'), 'base.lr'),
        (make_schedule(decay=[8, 11]), 'base.decay'),
        (make_schedule(epochs=12), 'schedule.base.epochs'),
        (make_schedule(warmup=500), 'base.warmup'),
        (make_schedule(warmup=dict(iter=500)), 'base.warmup'),
        (make_schedule(warmup=dict(iters=5, start_factor=0)), 'base.warmup'),
        (make_schedule(accumulation=0), 'accumulative_counts'),
        (make_schedule(optim_wrapper=dict(type='SGD')), 'must name an optimizer'),
        (make_schedule(optim_wrapper=dict(optimizer=dict(type='SGD', lr=1))), 'as `schedule.base.lr`'),
        (make_schedule() | dict(incremnt=make_schedule()['base']), 'Did you mean `schedule.increment`'),
        (make_schedule() | dict(expert=make_schedule(lrr=1)['base']), 'Did you mean `schedule.expert.lr`'),
        (make_schedule() | dict(batch_size=0), 'schedule.batch_size'),
        (make_schedule() | dict(incremnt=dict(lr=1)), 'schedule.incremnt'),
        (make_schedule() | dict(iters=5), 'schedule.iters'),
    ],
)
def test_invalid_schedule_is_rejected(schedule, cause):
    with pytest.raises(InputError, match=cause):
        plan_base_phase(schedule)


@pytest.mark.parametrize(
    ('decay', 'factors'),
    [
        ([0.5, 0.8], [0.2, 0.6, 1, 0.1, 0.1, 0.01]),
        ('cosine', [0.2, 0.6, 1, 1, (1 + 0.5**0.5) / 2, 0.5]),
    ],
)
def test_training_follows_the_learning_rate_curve(tmp_path, monkeypatch, decay, factors):
    learning_rates, run_iter = [], PhaseLoop.run_iter

    def record_lr(loop, batch):
        learning_rates.append(loop.runner.optim_wrapper.optimizer.param_groups[0]['lr'])
        run_iter(loop, batch)

    monkeypatch.setattr(PhaseLoop, 'run_iter', record_lr)
    phase_cfg = dict(iters=6, lr=1e-3, warmup=dict(iters=3, start_factor=0.2), decay=decay)
    runs.train(
        runs.build_config('ykd', tmp_path, max_iters=None, scenario__split='6', schedule__base=phase_cfg)
    )
    assert learning_rates == pytest.approx([1e-3 * factor for factor in factors])
