Collections:
- Name: Dynamic Y-KD
  Metadata:
    Architecture:
    - Mask R-CNN
  README: configs/ykd/README.md
Models:
- Name: ykd_carparts_12-2
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_carparts_12-2.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: ykd_carparts_12-6
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_carparts_12-6.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: ykd_shapes_2-2
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_shapes_2-2.py
  Weights: ./
  Metadata:
    Training Data: Shapes
- Name: ykd_vhr10_6-2
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_vhr10_6-2.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: ykd_vhr10_6-4
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_vhr10_6-4.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: ykd_voc_10-10
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_voc_10-10.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: ykd_voc_10-2
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_voc_10-2.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: ykd_voc_10-5
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_voc_10-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: ykd_voc_15-1
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_voc_15-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: ykd_voc_15-5
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_voc_15-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: ykd_voc_19-1
  In Collection: Dynamic Y-KD
  Config: configs/ykd/ykd_voc_19-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
