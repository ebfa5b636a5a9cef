#!/usr/bin/env bash
# Trains SOLOv2 on 12 classes of car parts with stock mmdet, and adds the other six with `mmcis extend`.
set -euo pipefail
cd "$(dirname "$0")/.."
data=data/carparts work_dir=work_dirs/stock_base

mmcis download carparts
python benchmarks/train_stock_base.py benchmarks/configs/solov2-light_r18_carparts.py $work_dir/base
# The extension sees no label of the base classes.
python - $data/train.json $work_dir/new_classes.json <<'PYTHON'
import json, sys
coco = json.load(open(sys.argv[1]))
coco['categories'] = coco['categories'][12:]
ids = {category['id'] for category in coco['categories']}
coco['annotations'] = [item for item in coco['annotations'] if item['category_id'] in ids]
json.dump(coco, open(sys.argv[2], 'w'))
PYTHON
mmcis extend "$(cat $work_dir/base/last_checkpoint)" $work_dir/new_classes.json $data/train \
    --val-annotations $data/val.json --val-images $data/val --work-dir $work_dir/extension "$@"
