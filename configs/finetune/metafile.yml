Collections:
- Name: Fine-tuning
  Metadata:
    Architecture:
    - Mask R-CNN
  README: configs/finetune/README.md
Models:
- Name: finetune_carparts_12-2
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_carparts_12-2.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: finetune_carparts_12-6
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_carparts_12-6.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: finetune_shapes_2-2
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_shapes_2-2.py
  Weights: ./
  Metadata:
    Training Data: Shapes
- Name: finetune_vhr10_6-2
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_vhr10_6-2.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: finetune_vhr10_6-4
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_vhr10_6-4.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: finetune_voc_10-10
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_voc_10-10.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: finetune_voc_10-2
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_voc_10-2.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: finetune_voc_10-5
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_voc_10-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: finetune_voc_15-1
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_voc_15-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: finetune_voc_15-5
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_voc_15-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: finetune_voc_19-1
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_voc_19-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
