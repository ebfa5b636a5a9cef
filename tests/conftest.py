import os
from pathlib import Path

import pytest
from hypothesis import settings

import mmcis  # noqa: F401  (before any test imports mmdet)

settings.register_profile('seeded', derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile('seeded')

# Tests run two at a time, and so do the commands that they start.
os.environ.setdefault('OMP_NUM_THREADS', '1')


def pytest_addoption(parser):
    parser.addoption('--slow', action='store_true', help='also run the tests marked slow')


def pytest_runtest_setup(item):
    if item.get_closest_marker('slow') and not item.config.getoption('--slow'):
        pytest.skip('slow: run with --slow')
    if item.get_closest_marker('cuda') and not pytest.importorskip('torch').cuda.is_available():
        pytest.skip('needs a GPU')


@pytest.fixture(scope='session')
def real_data():
    """The directory of real datasets, which the repository does not hold."""
    if not os.environ.get('MMCIS_TEST_DATA'):
        pytest.skip('MMCIS_TEST_DATA does not name a directory of real data')
    return Path(os.environ['MMCIS_TEST_DATA']).resolve()
