import pytest
from mmengine.config import Config

from mmcis.analysis.sweep import sweep_averaging
from mmcis.utils.errors import InputError


@pytest.mark.parametrize('name', ['averaging.json', 'averaging.png'])
def test_user_file_is_reported_before_any_checkpoint_is_read(tmp_path, name):
    (tmp_path / name).write_text('notes')
    with pytest.raises(InputError, match=f'{name} was not written by mmcis'):
        sweep_averaging(Config(dict(work_dir=str(tmp_path))), 'missing_0.pth', 'missing_1.pth', [0.5])
    assert [path.read_text() for path in tmp_path.iterdir()] == ['notes']
