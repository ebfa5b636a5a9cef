"""Ships the configs and tools as `mmcis/.mim/`, where mim and `mmcis::` look for them."""

import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class MimDirectoryHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        self.stubs = tempfile.TemporaryDirectory()
        sources = [*root.glob('configs/**/*'), *root.glob('tools/*'), root / 'model-index.yml']
        for index, source in enumerate(sources):
            if source.suffix not in {'.py', '.yml', '.md', '.sh'}:
                continue
            relative = source.relative_to(root)
            # A copy would go stale as the checkout is edited, so an editable install points back to it.
            if version == 'editable' and source.suffix == '.py':
                stub = Path(self.stubs.name, f'{index}.py')
                stub.write_text(format_forwarding_stub(source, relative), encoding='utf-8')
                source = stub
            build_data['force_include'][str(source)] = f'mmcis/.mim/{relative.as_posix()}'


def format_forwarding_stub(source: Path, relative: Path) -> str:
    if relative.parts[0] == 'configs':
        return f'_base_ = {str(source)!r}\n'
    return f"import runpy\n\nrunpy.run_path({str(source)!r}, run_name='__main__')\n"
