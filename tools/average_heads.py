"""Write a checkpoint whose head is a weighted average of two steps' heads."""

import argparse
from pathlib import Path

from mmcis import cli
from mmcis.allocator import lasting_imports
from mmcis.errors import InputError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cli.add_checkpoint_pair(parser)
    parser.add_argument(
        '--weight', type=float, default=0.25, help="of the earlier step's head (default: 0.25)"
    )
    parser.add_argument('--out', type=Path, help='the new .pth file (default: beside the later checkpoint)')
    args = parser.parse_args()

    with cli.plain_errors():
        out = args.out or args.later.with_name(f'{args.later.stem}_averaged_{args.weight:g}.pth')
        for path in (out, out.with_suffix('.py')):
            if path.exists():
                raise InputError(f'{path} exists already. Choose another --out.')
        with lasting_imports():
            from mmcis.analysis.averaging import average_heads
            from mmcis.analysis.pairs import load_pair

        average_heads(*load_pair(args.earlier, args.later), args.weight).save(out)
        print(f'Wrote {out}')


if __name__ == '__main__':
    main()
