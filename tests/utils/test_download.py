import pytest
from file_server import serve_files
from huggingface_hub import constants, file_download

from mmcis.utils.download import download_file
from mmcis.utils.errors import InputError

CONTENT = bytes(range(250)) * 4


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(constants, 'DOWNLOAD_CHUNK_SIZE', 10)
    monkeypatch.setattr(file_download.time, 'sleep', lambda seconds: None)
    with serve_files(monkeypatch) as server:
        server.files['/model'] = CONTENT
        server.url = f'http://127.0.0.1:{server.server_port}/model'
        yield server


@pytest.mark.parametrize('supports_ranges', [True, False])
def test_broken_connection_is_resumed(server, tmp_path, supports_ranges):
    server.disconnect_offsets, server.supports_ranges = [300, 990], supports_ranges
    for _ in range(2):
        download_file(server.url, tmp_path / 'model')
    assert (tmp_path / 'model').read_bytes() == CONTENT
    assert [start for _, start in server.requests] == [0, 300, 990]


def test_failed_download_is_resumed_by_next_call(server, tmp_path):
    server.disconnect_offsets = [900] * 20
    with pytest.raises(InputError, match=f'Cannot download {server.url}'):
        download_file(server.url, tmp_path / 'model')
    assert not (tmp_path / 'model').exists()
    server.disconnect_offsets, server.requests = [], []
    download_file(server.url, tmp_path / 'model')
    assert ((tmp_path / 'model').read_bytes(), server.requests) == (CONTENT, [('/model', 899)])
