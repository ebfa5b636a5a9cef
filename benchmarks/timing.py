"""Times two ways of doing one job in alternation, and records the memory that each takes."""

import contextlib
import ctypes
import re
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

import torch

MIB = 2**20


def _read_memory_bytes(field, process='self'):
    return int(re.search(rf'{field}:\s*(\d+) kB', Path(f'/proc/{process}/status').read_text())[1]) * 1024


def measure_call(work, trim=False):
    """Return seconds, and peak MiB above the initial use: on the GPU if there is one, else from Linux.

    On a CPU, work that reuses freed memory seems to take none. `trim` releases it first, and slows it.
    """
    on_gpu = torch.cuda.is_available()
    if on_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    else:
        if trim:
            ctypes.CDLL(None).malloc_trim(0)
        Path('/proc/self/clear_refs').write_text('5')
    initial_bytes = torch.cuda.memory_allocated() if on_gpu else _read_memory_bytes('VmRSS')
    start_time = time.perf_counter()
    work()
    if on_gpu:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start_time
    return seconds, (
        (torch.cuda.max_memory_allocated() if on_gpu else _read_memory_bytes('VmHWM')) - initial_bytes
    ) / MIB


def measure_command(command):
    """Return seconds, and the process's peak resident MiB."""
    start_time = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    peak = 0
    # A child's own `ru_maxrss` starts at its parent's size.
    while process.poll() is None:
        with contextlib.suppress(TypeError):  # A process that has just ended has no size.
            peak = _read_memory_bytes('VmHWM', process.pid)
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start_time, peak / MIB


def summarize(samples, total=statistics.median):
    """`samples` holds a (baseline, mmcis) pair of measurements for each round."""
    row = {}
    for name, measurements in zip(('baseline', 'mmcis'), zip(*samples, strict=True), strict=True):
        seconds, memory = zip(*measurements, strict=True)
        row |= {f'{name}_s': total(seconds), f'{name}_peak_mib': round(max(memory))}
    return row


def time_alternately(baseline, candidate, num_rounds, num_warmup):
    """Each function is given the round's index."""
    if torch.cuda.is_available():
        num_rounds, num_warmup = max(num_rounds, 5), max(num_warmup, 2)
    samples = [
        [measure_call(partial(work, round_index), trim=round_index == 0) for work in (baseline, candidate)]
        for round_index in range(num_warmup + num_rounds)
    ]
    return summarize(samples, total=lambda seconds: statistics.median(seconds[num_warmup:]))
