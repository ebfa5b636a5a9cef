"""No run replaces or deletes a user's file, and a resumed run names what has changed."""

import json
import shutil

import pytest
import tiny
from engine import runs
from PIL import Image

from mmcis.apis.extend import extend, extension_config, plan_extension
from mmcis.checkpoints.migration import migrate_state_dict
from mmcis.config import load_config
from mmcis.engine.phase_loop import PhaseLoop
from mmcis.engine.runner import ScenarioRunner
from mmcis.engine.testing import evaluate_checkpoint
from mmcis.utils.errors import InputError

FORMAT_1 = tiny.ROOT / 'tests/fixtures/format_1'
OUTPUT_NAMES = (
    *(
        'run.json',
        'results.json',
        'holdout.json',
        'extend_config.py',
        'report.html',
        'step_2.py',
        'step_2.pth',
    ),
    *('samples/annotations.json', 'samples/step_2.json', 'resume/step_2_increment.pth', 'samples', 'resume'),
)


class Interruption(Exception):
    pass


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(tiny.get_shapes_dataset(24, 5), tmp_path / 'data')


def build_extension(work_dir, data=None, **arguments):
    data = data or tiny.get_shapes_dataset(24, 5)
    options = {'scenario.max_iters': 3, 'default_hooks.checkpoint.interval': 1, 'log_level': 'WARNING'}
    options['default_hooks.report.images'] = 1
    return extension_config(
        runs.TRAINED_CHECKPOINT,
        data / 'train.json',
        data / 'train',
        work_dir=work_dir,
        cfg_options=options,
        encoder=None if 'method' in arguments else 'none',
        **arguments,
    )


def write_user_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text('"mine"')


def assert_user_files_intact(directory, names):
    assert {(directory / name).read_text() for name in names} == {'"mine"'}


def run_until_interrupted(function, cfg, iteration=2):
    def run_iter(loop, batch, original=PhaseLoop.run_iter):
        if loop.iter == iteration:
            raise Interruption
        original(loop, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interruption):
        patch.setattr(PhaseLoop, 'run_iter', run_iter)
        function(cfg)


@pytest.mark.parametrize('name', OUTPUT_NAMES)
def test_conflicting_file_is_reported_before_training(tmp_path, monkeypatch, name):
    monkeypatch.setattr(PhaseLoop, 'run', lambda loop: pytest.fail('training began'))
    write_user_files(tmp_path, [name])
    for function, resume in ((plan_extension, False), (extend, True)):
        with pytest.raises(InputError, match=f'{name} (was not written by mmcis|is a file)'):
            function(build_extension(tmp_path, resume=resume))
    assert_user_files_intact(tmp_path, [name])


def test_symbolic_link_is_neither_followed_nor_replaced(tmp_path):
    write_user_files(tmp_path, ['notes.json'])
    (tmp_path / 'run').mkdir()
    (tmp_path / 'run/run.json').symlink_to(tmp_path / 'notes.json')
    with pytest.raises(InputError, match=r'run\.json was not written'):
        extend(build_extension(tmp_path / 'run'))
    assert_user_files_intact(tmp_path, ['notes.json', 'run/run.json'])


def test_unrelated_and_edited_files_survive_a_resumed_run(tmp_path):
    names = [
        'resume/cv.pdf',
        'resume/model.pth',
        'samples/a.json',
        '.lock',
        '.results.json.partial',
        'step_9.py',
    ]
    write_user_files(tmp_path, names)
    run_until_interrupted(extend, build_extension(tmp_path))
    write_user_files(tmp_path, ['extend_config.py'])
    assert extend(build_extension(tmp_path, resume=True)).exists()
    assert_user_files_intact(tmp_path, [*names, 'extend_config.py'])
    assert sorted(path.name for path in (tmp_path / 'resume').iterdir()) == ['cv.pdf', 'model.pth']


def test_evaluation_keeps_a_users_results_file(tmp_path):
    write_user_files(tmp_path, ['results.json'])
    with pytest.raises(InputError, match=r'results\.json was not written'):
        evaluate_checkpoint(runs.build_config('ykd', tmp_path), runs.TRAINED_CHECKPOINT)
    assert_user_files_intact(tmp_path, ['results.json'])


@pytest.mark.parametrize('num_workers', [0, 1])
def test_run_resumes_after_corrupt_images_are_repaired(tmp_path, data, num_workers):
    options = dict(
        data=data, scenario__split='6', max_iters=13, resume=True, train_dataloader__num_workers=num_workers
    )
    cfg = runs.build_config('ykd', tmp_path / 'run', **options)
    paths = sorted((data / 'train').iterdir())[:2]
    originals = [Image.open(path).copy() for path in paths]
    runner = ScenarioRunner.from_cfg(cfg)
    assert runner.plan.data_manifest
    for path in paths:
        path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=f'(?s){paths[0].name}.*{paths[1].name}.*--resume'):
        runner.train()
    for image, path in zip(originals, paths, strict=True):
        image.save(path, quality=71, compress_level=1)
    assert len(runs.train(cfg).records) == 1


def test_resume_names_each_changed_file(tmp_path, data):
    cfg = runs.build_config('ykd', tmp_path / 'run', data=data, resume=True)
    run_until_interrupted(runs.train, cfg)
    coco = json.loads((data / 'train.json').read_text())
    first, second = coco['images'][:2]
    coco['annotations'].remove(next(item for item in coco['annotations'] if item['image_id'] == first['id']))
    (data / 'train.json').write_text(json.dumps(coco))
    path = data / 'train' / second['file_name']
    Image.open(path).transpose(Image.FLIP_LEFT_RIGHT).save(path)
    with pytest.raises(InputError) as error:
        ScenarioRunner.dry_run(cfg)
    assert [line.strip() for line in str(error.value).splitlines()[1:-1]] == [
        f'{data / "train.json"}: the labels of {first["file_name"]} have changed',
        f'{data / "train.json"}: the image {second["file_name"]} has changed',
    ]


def test_resumed_extension_rejects_other_arguments(tmp_path):
    run_until_interrupted(extend, build_extension(tmp_path, method='mma'))
    for arguments, cause in (
        (dict(method='ykd'), 'method.branch'),
        (dict(flip=True), 'RandomFlip'),
        (dict(holdout=0.5), 'was removed'),
    ):
        with pytest.raises(InputError, match=cause):
            plan_extension(build_extension(tmp_path, resume=True, **arguments))


@pytest.mark.parametrize('entry_point', ['config', 'command'])
def test_format_1_run_resumes_to_the_weights_of_an_uninterrupted_run(tmp_path, entry_point):
    project = shutil.copytree(FORMAT_1 / 'interrupted_run', tmp_path / 'project')
    shutil.copy(FORMAT_1 / 'retain.pth', project)
    config_path = project / 'work_dir/extend_config.py'
    config_path.write_text(source := config_path.read_text().replace("'/project", f"'{project}"))
    if entry_point == 'config':
        runs.train(load_config(config_path, {'resume': True}))
    else:
        options = {
            'scenario.max_iters': 4,
            'default_hooks.checkpoint.interval': 2,
            'default_hooks.report.images': 1,
            'method.growth.extractor.width': 4,
        }
        inputs = (project / name for name in ('retain.pth', 'new.json', 'images'))
        extend(extension_config(*inputs, work_dir=project / 'work_dir', resume=True, cfg_options=options))
    weights = tiny.load_state_dict(project / 'work_dir/step_4.pth')
    expected = json.loads((project / 'expected_weight_sums.json').read_text())
    expected = migrate_state_dict(expected)
    assert {name: weights[name].abs().sum().item() for name in expected} == pytest.approx(expected, rel=1e-4)
    assert [record['step'] for record in runs.read_metrics(project / 'work_dir')] == [3, 4]
    assert config_path.read_text() == source
    assert not (project / 'work_dir/resume').exists()
