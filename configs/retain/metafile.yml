Collections:
- Name: retain
  Metadata:
    Architecture:
    - Mask R-CNN
  README: configs/retain/README.md
Models:
- Name: retain_carparts_12-2
  In Collection: retain
  Config: configs/retain/retain_carparts_12-2.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: retain_carparts_12-6
  In Collection: retain
  Config: configs/retain/retain_carparts_12-6.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: retain_coco_40-40
  In Collection: retain
  Config: configs/retain/retain_coco_40-40.py
  Weights: ./
  Metadata:
    Training Data: COCO
- Name: retain_shapes_2-2
  In Collection: retain
  Config: configs/retain/retain_shapes_2-2.py
  Weights: ./
  Metadata:
    Training Data: Shapes
- Name: retain_vhr10_6-2
  In Collection: retain
  Config: configs/retain/retain_vhr10_6-2.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: retain_vhr10_6-4
  In Collection: retain
  Config: configs/retain/retain_vhr10_6-4.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: retain_voc_10-10
  In Collection: retain
  Config: configs/retain/retain_voc_10-10.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: retain_voc_10-2
  In Collection: retain
  Config: configs/retain/retain_voc_10-2.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: retain_voc_10-5
  In Collection: retain
  Config: configs/retain/retain_voc_10-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: retain_voc_15-1
  In Collection: retain
  Config: configs/retain/retain_voc_15-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: retain_voc_15-5
  In Collection: retain
  Config: configs/retain/retain_voc_15-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: retain_voc_19-1
  In Collection: retain
  Config: configs/retain/retain_voc_19-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: retain_dinov2_carparts_12-2
  In Collection: retain
  Config: configs/retain/retain_dinov2_carparts_12-2.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: retain_dinov2_carparts_12-6
  In Collection: retain
  Config: configs/retain/retain_dinov2_carparts_12-6.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: retain_dinov2_vhr10_6-2
  In Collection: retain
  Config: configs/retain/retain_dinov2_vhr10_6-2.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: retain_dinov2_vhr10_6-4
  In Collection: retain
  Config: configs/retain/retain_dinov2_vhr10_6-4.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: retain_voc2012_15-5
  In Collection: retain
  Config: configs/retain/retain_voc2012_15-5.py
  Weights: ./
  Metadata:
    Training Data: Pascal VOC 2012
- Name: retain_dinov2_voc2012_15-5
  In Collection: retain
  Config: configs/retain/retain_dinov2_voc2012_15-5.py
  Weights: ./
  Metadata:
    Training Data: Pascal VOC 2012
- Name: retain_voc2012_15-1
  In Collection: retain
  Config: configs/retain/retain_voc2012_15-1.py
  Weights: ./
  Metadata:
    Training Data: Pascal VOC 2012
- Name: retain_dinov2_voc2012_15-1
  In Collection: retain
  Config: configs/retain/retain_dinov2_voc2012_15-1.py
  Weights: ./
  Metadata:
    Training Data: Pascal VOC 2012
- Name: retain_voc2012_10-2
  In Collection: retain
  Config: configs/retain/retain_voc2012_10-2.py
  Weights: ./
  Metadata:
    Training Data: Pascal VOC 2012
- Name: retain_dinov2_voc2012_10-2
  In Collection: retain
  Config: configs/retain/retain_dinov2_voc2012_10-2.py
  Weights: ./
  Metadata:
    Training Data: Pascal VOC 2012
