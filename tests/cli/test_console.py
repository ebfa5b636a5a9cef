"""What the commands print, and how they stop."""

import os
import re
import signal
import subprocess
import sys

import pytest
import tiny
from engine import runs

from mmcis.utils import device
from mmcis.utils.errors import InputError

OPTIONS = dict(max_iters=20, log_level='INFO', scenario__split='4-2', default_hooks__report__images=0)


def get_train_arguments(work_dir, **overrides):
    return [tiny.YKD, '--work-dir', work_dir, '--device', 'cpu', *tiny.get_cli_options(**OPTIONS | overrides)]


@pytest.fixture(scope='module')
def uninterrupted_run(tmp_path_factory):
    work_dir = tmp_path_factory.mktemp('console') / 'run'
    process = tiny.run_tool('train', *get_train_arguments(work_dir))
    assert process.returncode == 0, process.stderr
    return work_dir, process


def test_console_has_plan_progress_and_tables(uninterrupted_run):
    work_dir, process = uninterrupted_run
    lines = process.stdout.splitlines()
    assert lines[0].startswith('Plan:') and len(lines) < 60 and not process.stderr
    assert '\x1b' not in process.stdout and '\r' not in process.stdout
    counts = re.findall(r'Step 0 \(base\): (\d+)/20, loss [\d.]+, \d:\d\d:\d\d left', process.stdout)
    assert list(map(int, counts)) == list(range(2, 21, 2))
    assert 'Results after step 1:' in lines
    log = next(work_dir.glob('*/*.log')).read_text()
    assert 'System environment' in log and 'Results after step 1:' in log


def test_signal_saves_resume_checkpoint(uninterrupted_run, tmp_path):
    arguments = [*get_train_arguments(tmp_path, train_dataloader__num_workers=1), '--resume']
    command = list(map(str, [sys.executable, tiny.ROOT / 'tools/train.py', *arguments]))
    for signum, phase in [(signal.SIGINT, '0_base'), (signal.SIGTERM, '1_increment')]:
        with subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell's background job ignores SIGINT, and so would its children.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            next(line for line in process.stdout if line.startswith('Step {} ({})'.format(*phase.split('_'))))
            # A terminal signals the dataloader's workers too.
            os.killpg(process.pid, signum)
            stderr = process.communicate()[1]
        assert stderr == 'Stopped. To continue, run the same command with --resume.\n'
        assert process.returncode == 128 + signum
        assert (tmp_path / f'resume/step_{phase}.pth').exists()

    # With TTY_COMPATIBLE, rich treats the pipe as a terminal.
    resumed = tiny.run_tool('train', *arguments, env={**os.environ, 'TTY_COMPATIBLE': '1', 'TERM': 'xterm'})
    assert resumed.returncode == 0, resumed.stderr
    assert '━' in resumed.stdout and '20/20' in resumed.stdout and ' 1/20' not in resumed.stdout
    runs.assert_same_run(uninterrupted_run[0], tmp_path)


def test_usage_error_is_one_line():
    process = tiny.run_tool('extend', 'model.pth')
    assert process.returncode == 2
    assert re.fullmatch(r'Error: .* required: annotations\. See `.* --help`\.\n', process.stderr)


def test_default_device_is_cpu_on_apple_silicon(monkeypatch):
    monkeypatch.setattr(device, 'get_device', lambda: 'mps')
    assert device.select_device() == 'cpu'


@pytest.mark.parametrize('name', ['gpu', 'cuda:99', 'meta'])
def test_unusable_device_is_rejected_before_writing(tmp_path, name):
    with pytest.raises(InputError, match=f"device '{name}' cannot be used"):
        tiny.train_scenario(tmp_path / 'run', device=name)
    assert not (tmp_path / 'run').exists()
