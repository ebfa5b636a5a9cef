Collections:
- Name: Faster ILOD
  Metadata:
    Architecture:
    - Mask R-CNN
  README: configs/faster_ilod/README.md
Models:
- Name: faster_ilod_carparts_12-2
  In Collection: Faster ILOD
  Config: configs/faster_ilod/faster_ilod_carparts_12-2.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: faster_ilod_carparts_12-6
  In Collection: Faster ILOD
  Config: configs/faster_ilod/faster_ilod_carparts_12-6.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: faster_ilod_vhr10_6-2
  In Collection: Faster ILOD
  Config: configs/faster_ilod/faster_ilod_vhr10_6-2.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: faster_ilod_vhr10_6-4
  In Collection: Faster ILOD
  Config: configs/faster_ilod/faster_ilod_vhr10_6-4.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: faster_ilod_voc_10-10
  In Collection: Faster ILOD
  Config: configs/faster_ilod/faster_ilod_voc_10-10.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: faster_ilod_voc_10-2
  In Collection: Faster ILOD
  Config: configs/faster_ilod/faster_ilod_voc_10-2.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: faster_ilod_voc_10-5
  In Collection: Faster ILOD
  Config: configs/faster_ilod/faster_ilod_voc_10-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: faster_ilod_voc_15-1
  In Collection: Faster ILOD
  Config: configs/faster_ilod/faster_ilod_voc_15-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: faster_ilod_voc_15-5
  In Collection: Faster ILOD
  Config: configs/faster_ilod/faster_ilod_voc_15-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: faster_ilod_voc_19-1
  In Collection: Faster ILOD
  Config: configs/faster_ilod/faster_ilod_voc_19-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
