"""Follows docs/adding-a-method.md."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import tiny


def test_the_example_trains_beside_ykd(tmp_path):
    page = (tiny.ROOT / 'docs/adding-a-method.md').read_text()
    for name, code in re.findall(r'Save this as `(\S+)`:\n\n```python\n(.*?)```', page, re.DOTALL):
        (tmp_path / name).write_text(code)
    commands = re.search(r'```bash\n(.*?)\n```', page, re.DOTALL)[1] + ' --cfg-options scenario.max_iters=3'
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ['PATH']])
    done = subprocess.run(
        ['bash', '-ec', commands],
        cwd=tmp_path,
        env={**os.environ, 'PATH': path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    (table,) = tmp_path.rglob('comparison.csv')
    assert len(list(csv.DictReader(table.read_text().splitlines()))) == 2
    assert any('loss_kd_soft' in log.read_text() for log in tmp_path.rglob('*.log'))
