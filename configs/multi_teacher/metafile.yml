Collections:
- Name: Multi-teacher distillation
  Metadata:
    Architecture:
    - YOLACT
  README: configs/multi_teacher/README.md
Models:
- Name: multi_teacher_carparts_12-2
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/multi_teacher_carparts_12-2.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: multi_teacher_carparts_12-6
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/multi_teacher_carparts_12-6.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: multi_teacher_coco_40-40
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/multi_teacher_coco_40-40.py
  Weights: ./
  Metadata:
    Training Data: COCO
- Name: multi_teacher_shapes_2-2
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/multi_teacher_shapes_2-2.py
  Weights: ./
  Metadata:
    Training Data: Shapes
- Name: multi_teacher_vhr10_6-2
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/multi_teacher_vhr10_6-2.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: multi_teacher_vhr10_6-4
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/multi_teacher_vhr10_6-4.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: multi_teacher_voc_10-10
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/multi_teacher_voc_10-10.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: multi_teacher_voc_10-5
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/multi_teacher_voc_10-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: multi_teacher_voc_19-1
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/multi_teacher_voc_19-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: yolact_finetune_carparts_12-2
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_finetune_carparts_12-2.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: yolact_finetune_carparts_12-6
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_finetune_carparts_12-6.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: yolact_finetune_coco_40-40
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_finetune_coco_40-40.py
  Weights: ./
  Metadata:
    Training Data: COCO
- Name: yolact_finetune_shapes_2-2
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_finetune_shapes_2-2.py
  Weights: ./
  Metadata:
    Training Data: Shapes
- Name: yolact_finetune_vhr10_6-2
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_finetune_vhr10_6-2.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: yolact_finetune_vhr10_6-4
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_finetune_vhr10_6-4.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: yolact_finetune_voc_10-10
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_finetune_voc_10-10.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: yolact_finetune_voc_10-5
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_finetune_voc_10-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: yolact_finetune_voc_19-1
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_finetune_voc_19-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: yolact_joint_carparts
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_joint_carparts.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: yolact_joint_coco
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_joint_coco.py
  Weights: ./
  Metadata:
    Training Data: COCO
- Name: yolact_joint_vhr10
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_joint_vhr10.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: yolact_joint_voc
  In Collection: Multi-teacher distillation
  Config: configs/multi_teacher/yolact_joint_voc.py
  Weights: ./
  Metadata:
    Training Data: SBD
