import pytest
import torch

from mmcis.models.adapters import feature_cache
from mmcis.models.adapters.feature_cache import FeatureCache

ENTRY_BYTES = 2 * (3 * 4 * 5 + 2 * 2 * 2)


@pytest.fixture(autouse=True)
def ignore_free_space(monkeypatch):
    monkeypatch.setattr(feature_cache, 'MIN_FREE_DISK_BYTES', 0)


def read_twice(cache, num_keys):
    """Check the values of two passes over the keys, and return the keys that the second one recomputed."""
    entries = [[torch.randn(1, 3, 4, 5), torch.randn(1, 2, 2, 2)] for _ in range(num_keys)]
    computed_keys = []
    for key in [*range(num_keys)] * 2:
        tensors = cache.get_or_compute(key, lambda key=key: computed_keys.append(key) or entries[key], 'cpu')
        torch.testing.assert_close(
            tensors, [tensor.half().float() for tensor in entries[key]], atol=0, rtol=0
        )
    return computed_keys[num_keys:]


def test_entries_fill_memory_then_disk_and_are_then_recomputed(tmp_path):
    cache = FeatureCache(2 * ENTRY_BYTES, 3 * ENTRY_BYTES, str(tmp_path))
    assert read_twice(cache, 7) == [5, 6]
    assert (cache.memory_bytes, cache.disk_bytes) == (2 * ENTRY_BYTES, 3 * ENTRY_BYTES)
    cache.close()
    assert list(tmp_path.iterdir()) == []


def test_disk_error_falls_back_to_recomputing(tmp_path):
    assert read_twice(FeatureCache(ENTRY_BYTES, 2**30, str(tmp_path / 'missing')), 3) == [1, 2]


def test_values_beyond_float16_stay_finite():
    (tensor,) = FeatureCache(0, 0).get_or_compute(0, lambda: [torch.full((1, 1, 1, 1), 1e6)], 'cpu')
    assert tensor.item() == 65504
