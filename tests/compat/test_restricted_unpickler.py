"""The reader of legacy files and, under an older torch, of all files."""

import pickle
from collections import Counter, OrderedDict

import pytest
import torch
from fixtures import stock
from hypothesis import given
from hypothesis import strategies as st

from mmcis.checkpoints import storage
from mmcis.compat import torch_load
from mmcis.utils.errors import InputError

DTYPES = ['bfloat16', 'bool', 'uint8', 'int8', 'int16', 'int32', 'int64', 'float16', 'float32', 'float64']


@pytest.fixture(scope='module', params=['zipped', 'legacy'])
def round_trip(request, tmp_path_factory):
    path = tmp_path_factory.mktemp('unpickler') / 'file.pth'

    def save_and_load(content, **options):
        torch.save(content, path, _use_new_zipfile_serialization=request.param == 'zipped')
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch_load, 'HAS_SAFE_READER', False)
            return storage.load(path, **options)

    return save_and_load


class Reduced:
    def __init__(self, *reduce_value):
        self.reduce_value = reduce_value

    def __reduce__(self):
        return self.reduce_value


def reduce_tensor(offset=0, size=(4,), stride=(1,), state=None):
    rebuild, (stored, *_) = torch.arange(4.0).__reduce_ex__(2)
    return Reduced(rebuild, (stored, offset, size, stride, False, OrderedDict()), state)


@given(dtype=st.sampled_from(DTYPES), shape=st.lists(st.integers(0, 4), max_size=4))
def test_tensors_and_their_views_round_trip_exactly(round_trip, dtype, shape):
    torch.manual_seed(0)
    tensor = (torch.rand(shape) * 100).to(getattr(torch, dtype))
    content = {'tensor': tensor, 'views': [(tensor.flatten()[1::2], tensor.transpose(0, -1))]}
    torch.testing.assert_close(round_trip(content), content, rtol=0, atol=0)


def test_a_step_checkpoint_reads_as_torch_reads_it(round_trip):
    content = torch.load(stock.FORMAT_1 / 'mask_rcnn.pth', weights_only=True)
    loaded = round_trip(content)
    assert loaded['meta'] == content['meta']
    torch.testing.assert_close(loaded['state_dict'], content['state_dict'], rtol=0, atol=0)


def test_parameters_counters_and_module_versions_are_kept(round_trip):
    norm = torch.nn.BatchNorm2d(2)
    loaded = round_trip({'weights': norm.state_dict(keep_vars=True), 'milestones': Counter([3, 3, 5])})
    assert loaded['weights']['weight'].tolist() == [1, 1]
    assert loaded['weights']._metadata == norm.state_dict()._metadata
    assert loaded['milestones'] == Counter({3: 2, 5: 1})


@pytest.mark.parametrize('value', [range(3), int, str], ids=['xrange', 'long', 'unicode'])
def test_an_object_under_its_python_2_name_is_skipped_like_any_other(round_trip, value):
    assert round_trip({'a': value, 'b': 1}, skip_objects=True)['b'] == 1
    with pytest.raises(InputError, match='asks for code'):
        round_trip({'a': value})


def test_shared_containers_are_visited_once(round_trip):
    nested, loop = (torch.ones(1),), []
    for _ in range(60):
        nested = (nested, nested)
    loop.append(loop)
    loaded = round_trip({'nested': nested, 'loop': loop})
    shared = loaded['nested'][0] is loaded['nested'][1] and loaded['loop'][0] is loaded['loop']
    assert shared


def test_a_view_inside_its_storage_is_read(round_trip):
    assert round_trip({'a': reduce_tensor(1, (2,), (2,))})['a'].tolist() == [1, 3]


@pytest.mark.parametrize(
    'view_args',
    [
        dict(size=(5,)),
        dict(offset=1),
        dict(offset=-1),
        dict(stride=(-1,)),
        dict(size=(5,), stride=(2**62,)),
        dict(state=(None, {'size': (5,)})),
    ],
    ids=str,
)
def test_a_view_outside_its_storage_is_rejected(round_trip, view_args):
    with pytest.raises(InputError, match='corrupt'):
        round_trip({'a': reduce_tensor(**view_args)})


def test_a_file_cannot_change_the_classes_that_it_names(tmp_path):
    torch.save({}, tmp_path / 'a.pth', _use_new_zipfile_serialization=False)
    content, empty = (tmp_path / 'a.pth').read_bytes(), pickle.dumps({}, 2)
    for name in (b'collections\nCounter', b'addict\nDict'):
        # The class, then BUILD with (None, {'marked': None}), then an empty dict as the content.
        marking = b'\x80\x02c' + name + b'\nN}X\x06\x00\x00\x00markedNs\x86b0}.'
        assert content.count(empty) == 1
        (tmp_path / 'a.pth').write_bytes(content.replace(empty, marking))
        assert storage.load(tmp_path / 'a.pth', skip_objects=True) == {}
    assert not hasattr(Counter, 'marked') and not hasattr(storage._MappingPlaceholder, 'marked')


def test_a_memo_index_that_skips_ahead_is_rejected(tmp_path):
    torch.save({}, tmp_path / 'a.pth', _use_new_zipfile_serialization=False)
    content = (tmp_path / 'a.pth').read_bytes()
    (tmp_path / 'a.pth').write_bytes(content.replace(pickle.dumps({}, 2), b'\x80\x02}r\x00\x00\x01\x00.'))
    with pytest.raises(InputError, match='corrupt'):
        storage.load(tmp_path / 'a.pth')
