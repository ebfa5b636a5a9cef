import contextlib
import functools
import os
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import save_file

from mmcis.engine.initial_weights import initialize_weights
from mmcis.utils.errors import InputError


def initialize_backbone(source, as_list=False):
    init_cfg = dict(type='Pretrained', checkpoint=str(source))
    model = tiny.build_model(
        model__backbone__init_cfg=[init_cfg] if as_list else dict(init_cfg, _delete_=True)
    )
    initialize_weights(model)
    return model.backbone.state_dict()


@pytest.fixture
def weights():
    return tiny.perturb_weights(tiny.build_model().backbone).state_dict()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'cache'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    with HTTPServer(
        ('127.0.0.1', 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield f'http://127.0.0.1:{http_server.server_port}'
        http_server.shutdown()


class MkdirPayload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_weights_load_from_each_source_type(tmp_path, server, weights):
    save_file(weights, tmp_path / 'a.safetensors')
    torch.save(dict(state_dict=weights, meta=dict(history=np.zeros(2))), tmp_path / 'b.pth')
    for source in (tmp_path / 'a.safetensors', tmp_path / 'b.pth', f'{server}/b.pth'):
        tiny.assert_same_weights(initialize_backbone(source), weights)


def test_weights_file_runs_no_code(tmp_path, server, weights):
    torch.save(dict(state_dict=weights, meta=MkdirPayload(tmp_path / 'ran')), tmp_path / 'a.pth')
    for source in (tmp_path / 'a.pth', f'{server}/a.pth'):
        with contextlib.suppress(InputError):
            initialize_backbone(source)
        assert not (tmp_path / 'ran').exists()


@pytest.mark.parametrize('as_list', [False, True])
def test_weights_of_another_network_are_rejected(tmp_path, weights, as_list):
    torch.save({f'backbone.{name}': tensor for name, tensor in weights.items()}, tmp_path / 'other.pth')
    with pytest.raises(InputError, match=r'do not fit `model\.backbone`'):
        initialize_backbone(tmp_path / 'other.pth', as_list)


def test_missing_file_error_names_the_config_key(tmp_path, server):
    for source in (tmp_path / 'absent.pth', tmp_path / 'absent.safetensors', f'{server}/absent.pth'):
        with pytest.raises(InputError, match=r'model\.backbone\.init_cfg\.checkpoint=PATH'):
            initialize_backbone(source)


@pytest.mark.parametrize('flags', [[], ['--dry-run']])
def test_offline_command_with_empty_cache_is_rejected(tmp_path, flags):
    env = dict(os.environ, HF_HUB_OFFLINE='1', HF_HUB_CACHE=str(tmp_path / 'cache'))
    arguments = ['--work-dir', tmp_path / 'run', *flags, *tiny.get_cli_options(scenario__split='4-2')]
    process = tiny.run_tool('train', tiny.CONFIGS / 'ykd/ykd_carparts_12-6.py', *arguments, env=env)
    assert process.returncode == 1 and 'Traceback' not in process.stderr
    assert 'Error: Cannot load the pretrained weights hf://timm/resnet18' in process.stderr
    assert 'model.backbone.init_cfg.checkpoint=PATH' in process.stderr
    assert not list(tmp_path.rglob('*.pth'))
