import os
import shutil
import signal
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmcis.utils.errors import InputError
from mmcis.utils.output_directory import OutputDirectory

NAMES = ('a.json', 'vis/b.png', 'vis/deep/c.png')


def write_user_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(['write', 'remove', 'user']), st.sampled_from(NAMES)), max_size=10))
def test_only_owned_files_are_replaced_or_removed(tmp_path_factory, operations):
    root = tmp_path_factory.mktemp('output')
    expected = {}
    for index, (operation, name) in enumerate(operations):
        is_user_file = expected.get(name, '').startswith('user')
        with OutputDirectory(root) as output:
            if operation == 'user':
                write_user_file(root / name, f'user {index}')
                expected[name] = f'user {index}'
            elif operation == 'remove':
                output.remove(name)
                if not is_user_file:
                    expected.pop(name, None)
            elif is_user_file:
                with pytest.raises(InputError, match=name):
                    output.write_text(name, 'mmcis')
            else:
                output.write_text(name, f'mmcis {index}')
                expected[name] = f'mmcis {index}'
        assert {name: (root / name).read_text() for name in NAMES if (root / name).exists()} == expected


def test_check_writable_lists_every_conflict_and_creates_nothing(tmp_path):
    (tmp_path / 'dangling').symlink_to('missing')
    (tmp_path / 'directory').mkdir()
    (tmp_path / 'link').symlink_to('directory')
    (tmp_path / 'file').touch()
    with pytest.raises(InputError) as error:
        OutputDirectory(tmp_path).check_writable(['dangling', 'directory', 'link/a', 'file/a', 'new/a'])
    listed = [line.split()[0] for line in str(error.value).splitlines()[1:-1]]
    assert listed == [str(tmp_path / name) for name in ('dangling', 'directory', 'link', 'file')]
    assert len(list(tmp_path.iterdir())) == 4


def test_input_is_kept_although_mmcis_wrote_it(tmp_path):
    with OutputDirectory(tmp_path) as output:
        output.write_text('a', 'first')
    with OutputDirectory(tmp_path, inputs=[tmp_path / 'a']) as output:
        output.remove('a')
        with pytest.raises(InputError, match='is an input'):
            output.write_text('a', 'second')
    assert (tmp_path / 'a').read_text() == 'first'


def test_ownership_survives_copying_and_adoption_is_stored(tmp_path):
    write_user_file(tmp_path / 'first/old', 'old')
    output = OutputDirectory(tmp_path / 'first')
    output.adopt(['old'])
    with output:
        output.write_text('new', 'new')
    copy = OutputDirectory(shutil.copytree(tmp_path / 'first', tmp_path / 'second'))
    assert copy.is_owned('old') and copy.is_owned('new')


def test_second_lock_is_rejected(tmp_path):
    with OutputDirectory(tmp_path):
        for method in (OutputDirectory.lock, OutputDirectory.check_unlocked):
            with pytest.raises(InputError, match='Another run'):
                method(OutputDirectory(tmp_path))
    OutputDirectory(tmp_path).check_unlocked()


def rewrite_until_killed(root, kill_point):
    """Replace a file in a child process that is killed at its `kill_point`-th file-system call."""
    if (pid := os.fork()) == 0:
        countdown = iter(range(kill_point, -1, -1))

        def kill(event, arguments):
            if event in ('open', 'os.rename', 'os.mkdir', 'os.remove') and next(countdown) == 0:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(kill)
            with OutputDirectory(root) as output:
                output.write_text('vis/a', f'new {kill_point}')
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(pid, 0)[1])


@pytest.mark.filterwarnings('ignore:.*fork:DeprecationWarning')
def test_file_stays_owned_after_a_kill_at_any_point(tmp_path):
    with OutputDirectory(tmp_path) as output:
        output.write_text('vis/a', 'old')
    kill_point = 0
    while rewrite_until_killed(tmp_path, kill_point):
        with OutputDirectory(tmp_path) as output:
            assert output.is_owned('vis/a')
        assert not list(tmp_path.rglob('*.partial'))
        kill_point += 1
    assert kill_point > 5
    assert (tmp_path / 'vis/a').read_text() == f'new {kill_point}'
