Collections:
- Name: ILOD
  Metadata:
    Architecture:
    - Mask R-CNN
  README: configs/ilod/README.md
Models:
- Name: ilod_carparts_12-2
  In Collection: ILOD
  Config: configs/ilod/ilod_carparts_12-2.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: ilod_carparts_12-6
  In Collection: ILOD
  Config: configs/ilod/ilod_carparts_12-6.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: ilod_vhr10_6-2
  In Collection: ILOD
  Config: configs/ilod/ilod_vhr10_6-2.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: ilod_vhr10_6-4
  In Collection: ILOD
  Config: configs/ilod/ilod_vhr10_6-4.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: ilod_voc_10-10
  In Collection: ILOD
  Config: configs/ilod/ilod_voc_10-10.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: ilod_voc_10-2
  In Collection: ILOD
  Config: configs/ilod/ilod_voc_10-2.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: ilod_voc_10-5
  In Collection: ILOD
  Config: configs/ilod/ilod_voc_10-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: ilod_voc_15-1
  In Collection: ILOD
  Config: configs/ilod/ilod_voc_15-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: ilod_voc_15-5
  In Collection: ILOD
  Config: configs/ilod/ilod_voc_15-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: ilod_voc_19-1
  In Collection: ILOD
  Config: configs/ilod/ilod_voc_19-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
