"""The package as users get it: built, installed away from the checkout, and run through mim."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import tiny

from mmcis.config import load_config


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope='module')
def mim(tmp_path_factory):
    """Calls mim in an empty directory, on a copy installed from a git URL whose repository is gone."""
    directory = tmp_path_factory.mktemp('install')
    repository, site, home = directory / 'repository', directory / 'site', directory / 'home'
    for name in ('mmcis', 'configs', 'tools'):
        shutil.copytree(tiny.ROOT / name, repository / name, ignore=shutil.ignore_patterns('__pycache__'))
    for name in ('pyproject.toml', 'hatch_build.py', 'model-index.yml', 'README.md', 'LICENSE'):
        shutil.copy(tiny.ROOT / name, repository)
    git = ['git', '-C', repository, '-c', 'user.name=test', '-c', 'user.email=test@example.com']
    for step in (['init'], ['add', '.'], ['commit', '--no-gpg-sign', '-m', 'all']):
        run_command(*git, *step)
    offline = ['--no-deps', '--no-index', '--no-build-isolation']
    run_command(
        sys.executable, '-m', 'pip', 'install', *offline, '--target', site, f'git+{repository.as_uri()}'
    )
    shutil.rmtree(repository)
    home.mkdir()

    def call(*arguments):
        return run_command(
            sys.executable, '-m', 'mim', *arguments, cwd=home, env={**os.environ, 'PYTHONPATH': str(site)}
        )

    call.home, call.site = home, site
    return call


def test_two_line_config_trains_and_its_checkpoint_evaluates(mim):
    (mim.home / 'mine.py').write_text(
        "_base_ = 'mmcis::ykd/ykd_shapes_2-2.py'\nscenario = dict(split='4-2')\n"
    )
    assert str(mim.site) in mim('train', 'mmcis', 'mine.py', *tiny.get_cli_options(max_iters=30))
    trained = json.loads((mim.home / 'work_dirs/mine/results.json').read_text())['steps']
    assert [len(record['classes']) for record in trained] == [4, 2]

    checkpoint = ['--checkpoint', 'work_dirs/mine/step_1.pth']
    mim('test', 'mmcis', 'ykd_shapes_2-2.py', *checkpoint, '--work-dir', 'out', *tiny.get_cli_options())
    (tested,) = json.loads((mim.home / 'out/results.json').read_text())['steps']
    assert tested['per_class'] == trained[1]['per_class']


def test_mim_download_gives_the_config(mim):
    mim('download', 'mmcis', '--config', 'ykd_voc_10-2', '--dest', 'downloads')
    assert load_config(mim.home / 'downloads/ykd_voc_10-2.py').scenario.split == '10-2'


def test_mim_search_lists_the_models(mim):
    listed = mim('search', 'mmcis')
    assert 'config id: ykd_voc_10-2' in listed
    assert 'config id: multi_teacher_voc_19-1' in listed


@pytest.mark.parametrize('tool', sorted(path.stem for path in tiny.ROOT.glob('tools/*.py')))
def test_help_does_not_wait_for_torch(tool):
    process = tiny.run_tool(tool, '--help', env={**os.environ, 'PYTHONPROFILEIMPORTTIME': '1'})
    assert process.stdout.startswith('usage:')
    imported = {line.split('|')[-1].strip() for line in process.stderr.splitlines()}
    assert 'mmcis' in imported
    assert 'torch' not in imported
