#!/usr/bin/env bash
# Trains every method on the small benchmarks, and prints the tables. Stop it at any time, and start it again.
# Options go to `compare`, such as --jobs 2.
set -euo pipefail
cd "$(dirname "$0")/.."

compare() {
    mim run mmcis compare "$@" --work-dir work_dirs/accuracy --cfg-options amp=True
}

for data in carparts vhr10; do
    mim run mmcis download $data
done
compare configs/{ykd,mma,retain}/*_{carparts_12-6,vhr10_6-4}.py configs/joint/*_{carparts,vhr10}.py \
    --seeds 0 1 2 "$@"
yolact=configs/multi_teacher/multi_teacher
compare ${yolact}_carparts_12-6.py \
    --variant multi_teacher_no_expert_carparts_12-6 ${yolact}_carparts_12-6.py method.expert=None \
    --seeds 0 1 "$@"
compare configs/*/*_{carparts,vhr10}*.py \
    --variant ykd_no_teacher_carparts_12-6 configs/ykd/ykd_carparts_12-6.py method.teacher=None \
    --variant ykd_whole_teacher_carparts_12-6 configs/ykd/ykd_carparts_12-6.py method.teacher.shared_features=False \
    --variant multi_teacher_no_former_carparts_12-6 ${yolact}_carparts_12-6.py method.teacher=None \
    --variant multi_teacher_no_expert_vhr10_6-4 ${yolact}_vhr10_6-4.py method.expert=None \
    --variant multi_teacher_no_instance_carparts_12-6 ${yolact}_carparts_12-6.py method.distillation.losses.instance=None \
    --variant multi_teacher_no_cls_carparts_12-6 ${yolact}_carparts_12-6.py method.distillation.losses.cls=None \
    --variant multi_teacher_no_bbox_carparts_12-6 ${yolact}_carparts_12-6.py method.distillation.losses.bbox=None \
    --variant multi_teacher_scratch_carparts_12-6 ${yolact}_carparts_12-6.py method.expert.start=scratch \
    --variant multi_teacher_all_heads_carparts_12-2 ${yolact}_carparts_12-2.py method.teacher.max_heads=None \
    "$@"
mim run mmcis compare work_dirs/accuracy --work-dir work_dirs/accuracy
