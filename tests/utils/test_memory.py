import gc
import os
import platform
import subprocess
import sys

import pytest

from mmcis.utils.memory import freeze_gc_after_imports

ALLOCATION_PROGRAM = """
import resource, sys
from mmcis.utils.memory import configure_malloc
if sys.argv[1] == 'keep':
    configure_malloc()
for _ in range(3):
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    len([b'x' * (4 << 20) for _ in range(16)])
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != 'glibc', reason='tunes only glibc')
def test_later_iteration_reuses_freed_memory():
    env = {name: value for name, value in os.environ.items() if not name.startswith(('MALLOC_', 'GLIBC_'))}
    tuned_faults, default_faults = (
        int(subprocess.check_output([sys.executable, '-c', ALLOCATION_PROGRAM, mode], env=env))
        for mode in ('keep', 'return')
    )
    assert tuned_faults < default_faults / 10


def test_imported_objects_are_frozen_and_gc_is_enabled():
    with pytest.raises(ImportError), freeze_gc_after_imports():
        raise ImportError
    try:
        assert gc.isenabled()
        assert not any(item is vars(pytest) for item in gc.get_objects())
    finally:
        gc.unfreeze()
    assert any(item is vars(pytest) for item in gc.get_objects())


def test_exit_reports_no_leaked_types():
    program = 'from mmcis.utils.memory import freeze_gc_after_imports\n'
    program += 'with freeze_gc_after_imports(): import torchvision'
    errors = subprocess.run(
        [sys.executable, '-c', program], capture_output=True, text=True, check=True
    ).stderr
    assert 'leaked' not in errors
