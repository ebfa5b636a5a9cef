"""Trains and tests a model with stock mmdet, as a base for `mmcis extend` that mmcis had no part in."""

import argparse
from pathlib import Path

# mmdet imports under mmcv-lite only after mmcis.
from mmcis.compat.hub import fetch_weights_file

# isort: split
import torch
from mmengine.config import Config
from mmengine.runner import Runner
from safetensors.torch import load_file


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config', help="an mmdet config, whose backbone's weights are at hf://")
    parser.add_argument('work_dir', type=Path)
    args = parser.parse_args()
    cfg = Config.fromfile(args.config)
    args.work_dir.mkdir(parents=True, exist_ok=True)
    # mmengine reads no safetensors.
    init_cfg, weights_path = cfg.model.backbone.init_cfg, args.work_dir / 'backbone.pth'
    torch.save(load_file(fetch_weights_file(init_cfg.checkpoint)), weights_path)
    init_cfg.checkpoint, cfg.work_dir = str(weights_path), str(args.work_dir)
    runner = Runner.from_cfg(cfg)
    runner.train()
    runner.test()


if __name__ == '__main__':
    main()
