import json
import struct
import subprocess
import sys
import zlib

import pytest

from mmcis.datasets.readers.files import MAX_FILE_BYTES

READ_UNDER_LIMITS = """
import resource, sys
from mmcis.datasets.checks import check_data
from mmcis.datasets.loading import read_annotations
from mmcis.utils.errors import InputError

in_use = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 200 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for name in sys.argv[1:]:
    try:
        check_data(None, read_annotations({'ann_file': name}))
        print('accepted')
    except InputError as error:
        print(repr(str(error)))
"""


def build_png_header(side):
    chunks = (b'IHDR' + struct.pack('>2I5B', side, side, 8, 2, 0, 0, 0), b'IDAT', b'IEND')
    framed = (struct.pack('>I', len(c) - 4) + c + struct.pack('>I', zlib.crc32(c)) for c in chunks)
    return b'\x89PNG\r\n\x1a\n' + b''.join(framed)


@pytest.mark.skipif(sys.platform != 'linux', reason='uses Linux resource limits')
def test_oversized_input_is_rejected_in_bounded_memory_and_time(coco, read_coco, tmp_path):
    def format_with_image(**fields):
        return json.dumps({**coco, 'images': [{**coco['images'][0], **fields}]})

    def format_with_mask(mask):
        return json.dumps({**coco, 'annotations': [{**coco['annotations'][0], 'segmentation': mask}]})

    (tmp_path / 'large.png').write_bytes(build_png_header(12_000))
    (tmp_path / 'huge.png').write_bytes(build_png_header(200_000))
    cases = [
        ('', 'limit of 2 GiB'),
        (json.dumps(coco), 'accepted'),
        ('[' * 1_000_000, 'nested too deeply'),
        ('{"images":' * 1_000_000, 'nested too deeply'),
        (format_with_image(width=10**6, height=10**6), 'limit of 30,000 pixels per side'),
        (format_with_image(file_name='large.png'), '120,000,000 in total'),
        (format_with_image(file_name='huge.png'), '120,000,000 in total'),
        (format_with_mask([[1, 1, 2, 2] * 50_001]), 'limit of 100,000 points'),
        (format_with_mask([[0, 0, 4e8, 0, 4e8, 4e8]]), 'limit of 1,000,000 pixels'),
        (format_with_mask([[0, 0, 1e5, 0, 1e5, 1e5]] * 10_000), 'limit of 1,000,000 pixels'),
        (format_with_mask({'size': [30, 40], 'counts': [0, 4 * 10**9]}), 'do not sum'),
    ]
    names = [f'{number}.json' for number in range(len(cases))]
    for name, (content, _) in zip(names, cases, strict=True):
        (tmp_path / name).write_text(content)
    with (tmp_path / names[0]).open('wb') as sparse:
        sparse.truncate(MAX_FILE_BYTES + 1)
    process = subprocess.run(
        [sys.executable, '-c', READ_UNDER_LIMITS, *names], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    for line, (_, expected) in zip(process.stdout.splitlines(), cases, strict=True):
        assert expected in line
