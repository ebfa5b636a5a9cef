"""Nothing in a file is run. Where a guard failed, the most that would happen is a marker file."""

import os
import sys
import zipfile
from contextlib import nullcontext

import pytest
import torch
from fixtures import stock
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config

from mmcis.apis import Inferencer
from mmcis.checkpoints import StepCheckpoint, load_detector, read_source, storage
from mmcis.checkpoints.config_parser import parse_config
from mmcis.compat.torch_load import HAS_SAFE_READER
from mmcis.config.serialization import format_config
from mmcis.registry import MODELS
from mmcis.utils.errors import InputError

FIXTURE = stock.FORMAT_1 / 'mask_rcnn.pth'


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """A file that appears if the module `leaves_marker` is imported, and must not."""
    path = tmp_path / 'marker'
    (tmp_path / 'leaves_marker.py').write_text(f'open({str(path)!r}, "w").close()\nPart = dict')
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    sys.modules.pop('leaves_marker', None)
    assert not path.exists()


def write_modified_fixture(tmp_path, key, value, **options):
    """The fixture, with the entry at a dotted key replaced."""
    content = parent = torch.load(FIXTURE, weights_only=True)
    *path, last = key.split('.', 1) if key.startswith('state_dict') else key.split('.')
    for name in path:
        parent = parent[int(name) if name.isdigit() else name]
    parent[int(last) if last.isdigit() else last] = value
    torch.save(content, tmp_path / 'modified.pth', **options)
    return tmp_path / 'modified.pth'


@pytest.mark.parametrize('zipped', [True, False])
def test_a_pickle_calls_nothing(tmp_path, marker, zipped):
    options = dict(_use_new_zipfile_serialization=zipped)
    path = write_modified_fixture(tmp_path, 'extra', Call(open, str(marker), 'w'), **options)
    # As users do, to get mmengine's own loader working.
    allowed = [(open, 'io.open'), (open, '_io.open')]
    is_read_by_torch = zipped and HAS_SAFE_READER
    with torch.serialization.safe_globals(allowed) if HAS_SAFE_READER else nullcontext():
        assert read_source(path).step == 1
        # The way that resume checkpoints and cached base steps are read.
        with pytest.raises(InputError, match='asks for code'):
            storage.load(path)
        assert not HAS_SAFE_READER or (open, 'io.open') in torch.serialization.get_safe_globals()
    # torch rejects the `os` module outright. In our reader, it becomes a `Placeholder`.
    with pytest.raises(InputError, match='asks for code') if is_read_by_torch else nullcontext():
        read_source(write_modified_fixture(tmp_path, 'extra', Call(os.mkdir, str(marker)), **options))
    with pytest.raises(InputError, match='not a number, string'):
        read_source(
            write_modified_fixture(tmp_path, 'meta.model.neck.type', Call(open, str(marker), 'w'), **options)
        )


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('model.type', 'leaves_marker.Part'),
        ('model.type', 'KnowledgeDistillationSingleStageDetector'),
        ('model.backbone.norm_cfg.type', 'leaves_marker'),
        ('model.neck', [dict(type='leaves_marker.Part')]),
        ('model.neck.type', 'BertModel'),
        ('model.train_cfg.rpn.assigner.type', 'CameraMotionCompensation'),
        ('model.test_cfg.rcnn.nms.type', "__import__('leaves_marker')"),
        ('model.roi_head.bbox_roi_extractor.roi_layer.type', 'nms'),
        ('model.sides', [dict(type='leaves_marker.Part')]),
        ('model.neck', [[('type', 'leaves_marker.Part')]]),
        ('model.neck', dict(type='RetainDetector', base_type='leaves_marker.Part')),
        ('model.neck', dict(type='StockDetector', detector_type='leaves_marker.Part')),
        ('model.neck', dict(type='StockDetector', detector_type='KnowledgeDistillationSingleStageDetector')),
        ('model.neck', dict(type='StockDetector', detector_type='GLIP')),
        ('model.neck.type', 'ATSSVLFusionHead'),
        ('model.neck.output_trans', dict(type='leaves_marker.Part')),
        ('test_pipeline.1', dict(type='leaves_marker.Part')),
        ('test_pipeline.1', dict(type='LoadPanopticAnnotations')),
        ('test_pipeline.1', dict(type='Compose', transforms=[dict(type='leaves_marker.Part')])),
    ],
)
def test_a_config_names_only_allowed_types(tmp_path, marker, key, value):
    with pytest.raises(InputError, match=r'does not build|not a dict'):
        Inferencer(write_modified_fixture(tmp_path, f'meta.{key}', value))(stock.IMAGE_PATH)


def test_a_class_that_the_user_registered_is_built(tmp_path):
    neck = type('OwnNeck', (MODELS.get('FPN'),), {'__module__': __name__})
    MODELS.register_module(module=neck)
    try:
        assert (
            type(load_detector(write_modified_fixture(tmp_path, 'meta.model.neck.type', 'OwnNeck')).neck)
            is neck
        )
    finally:
        del MODELS.module_dict['OwnNeck']


def test_options_that_name_files_are_dropped(tmp_path, marker):
    path = write_modified_fixture(
        tmp_path, 'meta.model.backbone.init_cfg', dict(type='Pretrained', checkpoint='elsewhere.pth')
    )
    assert 'elsewhere' not in repr([read_source(path).model_cfg, load_detector(path).backbone.init_cfg])
    StepCheckpoint.load(path).save(tmp_path / 'again.pth')
    assert 'elsewhere' not in (tmp_path / 'again.py').read_text()
    path = write_modified_fixture(
        tmp_path, 'meta.test_pipeline.0.backend_args', dict(backend='lmdb', db_path=str(marker))
    )
    assert read_source(path).test_pipeline[0] == dict(type='LoadImageFromFile')
    assert '_scope_' not in repr(
        read_source(write_modified_fixture(tmp_path, 'meta.model.neck._scope_', 'x')).model_cfg
    )


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ("import leaves_marker\nmodel = dict(type='MaskRCNN')", 'no config'),
        ("_base_ = 'leaves_marker.py'\nmodel = dict(type='MaskRCNN')", 'no config'),
        ("model = dict(type='MaskRCNN', neck=__import__('leaves_marker'))", 'not a number, string'),
        ('model = ' + '[' * 10_000, 'no config'),
        ('a = 0\n' + 'a = [a, a]\n' * 30 + "model = dict(type='MaskRCNN', neck=a)", 'over the limit'),
        ('a = 0\n' + 'a = [a, a]\n' * 60 + 'model = dict(type=a)', 'over the limit'),
        ("model = dict(type='MaskRCNN', bbox_head=dict(num_classes=81))", 'no test pipeline'),
    ],
    ids=range(7),
)
def test_config_text_is_never_run(tmp_path, marker, text, message):
    with pytest.raises(InputError, match=message):
        read_source(stock.save_checkpoint(tmp_path / 'a.pth', {'weight': torch.ones(1)}, {'cfg': text}))


@pytest.mark.parametrize(
    ('key', 'value', 'message'),
    [
        ('meta.format_version', 3, 'format version 3.*Upgrade'),
        ('meta.format_version', '1', 'corrupt'),
        ('meta.model', None, 'class names of each step'),
        ('meta.model', dict(type='ResLayer', steps=[['a']]), 'Cannot build'),
        ('meta.model.steps', ['ab'], 'class names of each step'),
        ('meta.model.steps', [['a'], ['b']], 'do not fit.*another shape'),
        ('meta.model.branch_ends', [], 'do not fit.*unexpected'),
        ('meta.model.branch_ends', [1, 1], 'do not fit.*missing'),
        ('meta.model.branch_ends', [1] * 10_000, 'far larger model'),
        ('meta.model.neck.out_channels', 10**5, 'far larger model'),
        ('meta.model.neck.color', 'red', 'Cannot build.*color'),
        ('meta.model.data_preprocessor.pad_size_divisor', 10**6, 'over the limit'),
        ('meta.test_pipeline.1.scale', (10**5, 10**5), 'over the limit'),
        ('meta.model.rpn_head.anchor_generator.scales', [1] * 1000, 'anchor shapes'),
        ('meta.model.neck.num_grids', [[10**5]], 'over the limit'),
        ('meta.model.test_cfg.rcnn', dict(scale_factor=16, subdivision_steps=8), 'upsamples masks'),
        ('meta.test_pipeline', 'text', 'not a list'),
        ('state_dict', {}, 'no weights'),
        ('state_dict.rpn_head.rpn_cls.bias', torch.full([3], torch.nan), 'not finite'),
        ('state_dict.rpn_head.rpn_cls.bias', torch.ones(1).expand(10**12), 'not stored completely'),
        ('extra', Call(bytearray, 10), 'bytearray'),
    ],
    ids=lambda value: value if isinstance(value, str) else '',
)
def test_a_corrupt_checkpoint_is_rejected_with_the_reason(tmp_path, key, value, message):
    with pytest.raises(InputError, match=message):
        load_detector(write_modified_fixture(tmp_path, key, value))


def test_a_config_that_contains_itself_is_rejected(tmp_path):
    loop = []
    loop.append(loop)
    with pytest.raises(InputError, match='32 levels'):
        load_detector(write_modified_fixture(tmp_path, 'meta.model.neck.in_channels', loop))


@pytest.mark.parametrize('zipped', [True, False])
def test_a_file_truncated_anywhere_is_rejected(tmp_path, zipped):
    path = write_modified_fixture(tmp_path, 'extra', None, _use_new_zipfile_serialization=zipped)
    content = path.read_bytes()
    for length in (0, 1, 20, 2000, len(content) // 2, len(content) - 30):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match='truncated'):
            read_source(path)


def test_unrelated_files_are_rejected(tmp_path):
    torch.save([1], tmp_path / 'list.pth')
    torch.save({'a': 1}, tmp_path / 'dict.pth')
    with zipfile.ZipFile(tmp_path / 'zeros.pth', 'w', zipfile.ZIP_DEFLATED) as archive:
        archive.writestr('a/data.pkl', bytes(10**6))
    for path, message in {
        stock.IMAGE_PATH: 'not a checkpoint',
        stock.FORMAT_1 / 'results.json': 'not a checkpoint',
        tmp_path: 'no checkpoint',
        tmp_path / 'list.pth': 'not a checkpoint',
        tmp_path / 'dict.pth': 'no weights',
        tmp_path / 'zeros.pth': 'unpacks to over',
    }.items():
        with pytest.raises(InputError, match=message):
            read_source(path)


TEXT = st.text() | st.sampled_from(
    ['{{ fileDirname }}', '{{$HOME:x}}', '{{_base_.a}}', '\\{\'"', 'class', 'ﬁ']
)
LITERALS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


@given(value=LITERALS)
def test_written_config_text_reads_back_the_same(tmp_path_factory, value):
    path, text = tmp_path_factory.getbasetemp() / 'literal.py', format_config({'value': value})
    path.write_text(text, encoding='utf-8')
    assert parse_config(text) == Config.fromfile(path).to_dict() == {'value': value}
