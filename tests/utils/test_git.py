import subprocess

from mmcis.utils.git import get_commit


def test_commit_is_reported_only_for_the_root_of_a_checkout(tmp_path):
    def run_git(*arguments):
        command = ['git', '-c', 'user.name=test', '-c', 'user.email=test@example.org', *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    (tmp_path / 'site-packages').mkdir()
    (tmp_path / 'source.py').write_text('')
    for arguments in (['init'], ['add', '.'], ['commit', '-m', 'Add'], ['tag', '-am', 'Release', 'v1']):
        run_git(*arguments)
    commit = run_git('rev-parse', 'HEAD')
    assert get_commit(tmp_path) == commit
    assert get_commit(tmp_path / 'site-packages') is None
    (tmp_path / 'source.py').write_text('changed = True')
    assert get_commit(tmp_path) == f'{commit}-dirty'
