"""Times an adapter's training on one image, for the plan's estimate."""

import time
from typing import Any

from mmengine.dataset import pseudo_collate

from mmcis.models.adapters.dense_adapter import DenseAdapter
from mmcis.models.adapters.feature_cache import FeatureCache
from mmcis.models.detectors.retain import RetainDetector

#: An iteration's time over that of its forward and backward passes. The rest is the optimizer and the loader.
ITERATION_OVERHEAD = 1.3


def time_adapter(detector: RetainDetector, sample: dict[str, Any]) -> tuple[float, float]:
    """Return the seconds that training takes for a cached image, and those that computing its features adds.

    The last adapter's gradients and statistics change, so `detector` must be discarded afterwards.
    """
    adapter = detector.train().adapters[-1]
    if isinstance(adapter, DenseAdapter):
        adapter.num_views = 1
    batch = detector.data_preprocessor(pseudo_collate([sample]), True)

    def time_pass() -> float:
        start = time.perf_counter()
        loss, _ = detector.parse_losses(detector.loss(batch['inputs'], batch['data_samples']))
        loss.backward()
        # Reading a value waits for a GPU.
        loss.item()
        return time.perf_counter() - start

    # The first pass also initializes the kernels.
    for _ in range(2):
        detector.feature_cache = FeatureCache(float('inf'), 0)
        uncached_seconds = time_pass()
    cached_seconds = min(time_pass() for _ in range(2))
    return cached_seconds * ITERATION_OVERHEAD, max(uncached_seconds - cached_seconds, 0)
