"""`info`, `edit` and `merge` as users run them."""

import shutil
import subprocess
import sys

import pytest
import tiny

from mmcis.checkpoints import StepCheckpoint
from mmcis.cli.main import main

FORMAT_1 = tiny.ROOT / 'tests/fixtures/format_1'


@pytest.fixture
def run_mmcis(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.setattr(sys, 'argv', ['mmcis', *map(str, arguments)])
        main()
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    shutil.copy(FORMAT_1 / 'retain.pth', 'model.pth')
    return run


def test_info_imports_no_torch_and_counts_the_weights():
    code = "import sys; from mmcis.cli.main import main; main(); sys.exit('torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, '-c', code, 'info', FORMAT_1 / 'retain.pth'], text=True)
    num_weights = sum(
        tensor.numel() for tensor in StepCheckpoint.load(FORMAT_1 / 'retain.pth').state_dict.values()
    )
    assert 'MaskRCNN on ResNet-18' in output and f'{num_weights / 1e6:.2f} M weights, 0.3 MB' in output
    assert 'Step 1:  triangle, diamond\nStep 2:  cross\nStep 3:  star\n' in output


def test_info_says_what_is_wrong_with_another_file(run_mmcis, tmp_path):
    (tmp_path / 'truncated.pth').write_bytes((tmp_path / 'model.pth').read_bytes()[:1000])
    with pytest.raises(SystemExit, match='truncated'):
        run_mmcis('info', 'truncated.pth')


def test_split_model_merges_again_and_no_file_changes(run_mmcis, tmp_path):
    run_mmcis('edit', 'model.pth', '--remove', 'star', '--out', 'first.pth')
    run_mmcis('edit', 'model.pth', '--remove', 'cross', '--rename', 'star=a=b', '--out', 'second.pth')
    run_mmcis('merge', 'first.pth', 'second.pth', '--out', 'both.pth')
    run_mmcis('edit', 'both.pth', '--rename', 'a=b=étoile', '--out', 'renamed.pth')
    assert 'étoile' in run_mmcis('info', 'renamed.pth')
    original, merged = map(StepCheckpoint.load, ('model.pth', 'both.pth'))
    tiny.assert_same_weights(merged.state_dict, original.state_dict)
    assert merged.scenario.classes == (*original.scenario.classes[:-1], 'a=b')
    for command in (['edit', 'model.pth', '--remove', 'star'], ['merge', 'first.pth', 'second.pth']):
        with pytest.raises(SystemExit, match='exists already'):
            run_mmcis(*command, '--out', 'model.pth')
    assert (tmp_path / 'model.pth').read_bytes() == (FORMAT_1 / 'retain.pth').read_bytes()
