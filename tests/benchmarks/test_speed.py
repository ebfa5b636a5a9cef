"""The speed benchmark's workloads run. No test asserts a time."""

import pytest
import tiny
import workloads


@pytest.mark.parametrize('time_case', [workloads.time_training, workloads.time_prediction])
def test_case_measures_both_sides(time_case):
    workload = workloads.Workload(tiny.YKD, tiny.get_shapes_dataset(), num_increments=1, classes_per_step=2)
    row = time_case(workload, num_rounds=1, num_warmup=0)
    assert row['baseline_s'] > 0 and row['mmcis_s'] > 0


def test_retain_case_measures_both_steps():
    first, later = (
        workloads.Workload(
            'retain/retain_carparts_12-6.py',
            tiny.get_shapes_dataset(),
            num_increments=count,
            classes_per_step=2,
        )
        for count in (0, 2)
    )
    row = workloads.time_prediction_growth(first, later, num_rounds=1)
    assert len(later.detector.adapters) == 2 and row['baseline_s'] > 0 and row['mmcis_s'] > 0
