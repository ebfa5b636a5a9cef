import csv
import io
import os
import shutil

import pytest
from evaluation.synthetic_runs import parse_page, write_run
from markdown_it import MarkdownIt

from mmcis.comparison.compare import compare_methods
from mmcis.comparison.report import render_comparison_report
from mmcis.comparison.runs import find_runs
from mmcis.comparison.summary import summarize_runs
from mmcis.comparison.tables import format_csv, format_markdown
from mmcis.comparison.training import Method
from mmcis.utils.errors import InputError

JOINT = [dict(a=0.8, b=0.6, c=0.4)]
OTHER_DATA = dict(val_dataloader=dict(data='another fingerprint'))


def build_step_aps(a):
    return [dict(a=0.8), dict(a=0.7, b=0.5), dict(a=a, b=0.3, c=0.2)]


def read_sections(directory):
    return summarize_runs(find_runs([directory]))


def test_metrics_are_means_and_deviations_over_seeds(tmp_path):
    write_run(tmp_path / '0', build_step_aps(0.4), name='mma', seed=0)
    write_run(tmp_path / '1', build_step_aps(0.7), name='mma', seed=1)
    write_run(tmp_path / '2', JOINT, name='joint')
    (section,) = read_sections(tmp_path)
    mma, joint = (row.metrics for row in section.rows)
    assert section.title == 'Split 1-1 of a, b, c'
    assert mma['base'] == pytest.approx((0.55, 0.3 / 2**0.5))
    assert mma['all'].mean == pytest.approx(0.35)
    assert mma['ratio_to_joint'].mean == pytest.approx(0.35 / 0.6)
    assert mma['forgetting'].mean == pytest.approx((0.25 + 0.2) / 2)
    assert (mma['train_seconds'], mma['inference_seconds'], mma['parameters']) == (
        (180, 0),
        (0.05, 0),
        (2e6, 0),
    )
    assert [joint[key] for key in ('base', 'intermediate', 'new', 'ratio_to_joint', 'forgetting')] == [
        (0.8, None),
        (0.6, None),
        (0.4, None),
        (1, None),
        (None, None),
    ]


def test_joint_training_is_split_into_each_scenarios_groups(tmp_path):
    write_run(tmp_path / '0', JOINT, name='joint')
    write_run(tmp_path / '1', [dict(a=1, b=1), dict(a=1, b=1, c=1)])
    write_run(tmp_path / '2', [dict(c=1), dict(c=1, a=1, b=1)])
    joints = [section.rows[-1].metrics for section in read_sections(tmp_path)]
    assert [(metrics['base'].mean, metrics['new'].mean) for metrics in joints] == [(0.7, 0.4), (0.4, 0.7)]


@pytest.mark.parametrize(
    'joint', [dict(step_aps=JOINT, settings=OTHER_DATA), dict(step_aps=[dict(a=0.8, b=0.6)])]
)
def test_joint_training_on_other_data_or_classes_bounds_nothing(tmp_path, joint):
    write_run(tmp_path / '0', build_step_aps(0.4))
    write_run(tmp_path / '1', name='joint', **joint)
    incremental, alone = read_sections(tmp_path)
    assert [row.metrics['ratio_to_joint'].mean for row in incremental.rows] == [None]
    assert [row.label for row in alone.rows] == ['joint']


def test_a_method_is_compared_with_its_architectures_joint_training(tmp_path):
    write_run(tmp_path / '0', build_step_aps(0.4), name='yolact', parameters=1_000_000)
    write_run(tmp_path / '1', JOINT, name='joint', parameters=2_000_000)
    write_run(tmp_path / '2', [dict(a=0.5, b=0.5, c=0.5)], name='yolact_joint', parameters=1_000_900)
    (section,) = read_sections(tmp_path)
    assert section.rows[0].metrics['ratio_to_joint'].mean == pytest.approx(0.3 / 0.5)
    assert 'yolact to yolact_joint' in format_markdown([section])


def test_a_variant_has_its_own_row(tmp_path):
    averaged = dict(segm_mAP=dict(base=0.6, intermediate=0.5, new=0.1, all=0.4), per_class=dict(a=0.6))
    write_run(tmp_path, build_step_aps(0.4), name='ykd', last=dict(variants={'averaged': averaged}))
    rows = read_sections(tmp_path)[0].rows
    assert [(row.label, row.metrics['base'].mean) for row in rows] == [('ykd', 0.4), ('ykd (averaged)', 0.6)]
    assert rows[1].metrics['forgetting'].mean is None


def test_an_extended_run_keeps_the_checkpoints_classes_as_base(tmp_path):
    write_run(tmp_path / '0', [dict(a=1, b=1), dict(a=None, b=None, c=0.2)], first_step=1)
    write_run(tmp_path / '1', JOINT, name='joint')
    (section,) = read_sections(tmp_path)
    assert section.rows[1].metrics['base'].mean == 0.7
    assert 'not evaluated' in format_markdown([section])


def test_duplicate_seed_is_rejected(tmp_path):
    write_run(tmp_path / '0', JOINT)
    write_run(tmp_path / '1', JOINT)
    with pytest.raises(InputError, match="both 'run' with seed 0"):
        read_sections(tmp_path)
    assert len(find_runs([tmp_path / '0', tmp_path / '0' / 'results.json'])) == 1


def test_runs_with_other_settings_are_not_seeds_of_one_method(tmp_path):
    for seed in (0, 1):
        write_run(tmp_path / str(seed), JOINT, seed=seed, settings=dict(lr=1, randomness=dict(seed=seed)))
    assert len(read_sections(tmp_path)[0].rows[0].runs) == 2
    write_run(tmp_path / '2', JOINT, seed=2, settings=dict(lr=2, randomness=dict(seed=2)))
    with pytest.raises(InputError, match='differ in more than the seed'):
        read_sections(tmp_path)


@pytest.mark.parametrize('name', ['=1+1', '@SUM(A1)', '-a|b', '<b>*x*</b>', '_[x](y)_', ' +1;=2', '车轮'])
def test_names_stay_text(tmp_path, name):
    write_run(tmp_path / 'run', [{name: 0.5}, {name: 0.6, 'b': 0.1}], name=name)
    sections = read_sections(tmp_path)
    table = format_csv(sections)
    for delimiter in ',;':
        _, row = csv.reader(io.StringIO(table), delimiter=delimiter)
        assert not any(cell.strip().startswith(tuple('=+-@')) for cell in row[:2])
    (row,) = csv.DictReader(io.StringIO(table))
    assert (float(row['forgetting']), row['base_std']) == (pytest.approx(-0.1), '')
    rendered = parse_page(MarkdownIt().enable('table').render(format_markdown(sections)))
    assert name.strip() in rendered.texts
    compare_methods([], [tmp_path / 'run'], work_dir=tmp_path)
    page = parse_page((tmp_path / 'report.html').read_text('utf-8'))
    assert name.strip() in page.texts and 'b' not in page.tags


def test_finished_runs_are_tabulated_and_unfinished_ones_named(tmp_path, capsys):
    write_run(tmp_path / 'runs/no_kd/seed_0', build_step_aps(0.4), name='ykd')
    write_run(tmp_path / 'runs/no_kd/seed_1', build_step_aps(0.7), name='ykd', seed=1)
    write_run(tmp_path / 'runs/no_kd/seed_2', build_step_aps(0.7)[:2], name='ykd', seed=2, planned_steps=3)
    compare_methods([], [tmp_path / 'runs'], work_dir=tmp_path / 'out')
    printed = capsys.readouterr()
    assert 'no_kd 2 55.0 ± 21.2 30.0 20.0 35.0 ± 7.1 - 22.5 ± 10.6' in ' '.join(printed.out.split())
    assert 'seed_2 is skipped' in printed.err
    assert {path.name for path in (tmp_path / 'out').iterdir()} == {
        '.mmcis',
        'comparison.md',
        'comparison.csv',
        'report.html',
    }


def test_a_runs_own_report_is_not_overwritten(tmp_path):
    write_run(tmp_path, JOINT)
    with pytest.raises(InputError, match='holds a run'):
        compare_methods([], [tmp_path], work_dir=tmp_path)


@pytest.mark.parametrize('name', ['comparison.md', 'comparison.csv', 'report.html'])
def test_user_file_is_reported_before_any_config_is_loaded(tmp_path, name):
    (tmp_path / name).write_text('notes')
    with pytest.raises(InputError, match=f'{name} was not written by mmcis'):
        compare_methods([Method('a', tmp_path / 'missing.py')], work_dir=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['notes']


@pytest.mark.parametrize('has_manifest', [True, False])
def test_earlier_tables_are_replaced_unless_edited(tmp_path, has_manifest):
    work_dir, table_path = tmp_path / 'out', tmp_path / 'out/comparison.md'
    for name in ('first', 'second'):
        write_run(tmp_path / name, JOINT, name=name)
        compare_methods([], [tmp_path / name], work_dir=work_dir)
        assert name in table_path.read_text()
        if not has_manifest:
            shutil.rmtree(work_dir / '.mmcis')
    table_path.write_text('edited')
    os.utime(table_path, (0, table_path.stat().st_mtime + 1))
    with pytest.raises(InputError, match=r'comparison\.md'):
        compare_methods([], [tmp_path / 'first'], work_dir=work_dir)
    assert table_path.read_text() == 'edited'


def test_runs_of_two_formats_are_seeds_of_one_method(tmp_path):
    write_run(tmp_path / '0', JOINT, settings=dict(method=dict(growth=dict(type='SideGrowthHook'))))
    settings = dict(format_version=2, method=dict(growth=dict(type='AdapterGrowthHook')))
    write_run(tmp_path / '1', JOINT, seed=1, settings=settings)
    assert len(read_sections(tmp_path)[0].rows[0].runs) == 2


def test_step_that_only_updates_classes_has_them_as_its_new_group(tmp_path):
    for name in 'ab':
        (tmp_path / name).mkdir()
        step_aps = [dict(a=0.2, b=0.4), dict(a=0.5, b=0.4)]
        write_run(tmp_path / name, step_aps, name='update', last=dict(updated_classes=[name]))
    sections = summarize_runs(find_runs([tmp_path]))
    assert [section.groups['new'] for section in sections] == [['a'], ['b']]
    assert sections[0].title == 'Split 2-0 of a, b, 1 updated'
    assert ['a', '20.0', '50.0', '-30.0'] in parse_page(render_comparison_report(sections)).rows
