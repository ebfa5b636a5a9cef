Collections:
- Name: Independent models
  Metadata:
    Architecture:
    - Mask R-CNN
  README: configs/independent/README.md
Models:
- Name: independent_carparts_12-2
  In Collection: Independent models
  Config: configs/independent/independent_carparts_12-2.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: independent_carparts_12-6
  In Collection: Independent models
  Config: configs/independent/independent_carparts_12-6.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: independent_vhr10_6-2
  In Collection: Independent models
  Config: configs/independent/independent_vhr10_6-2.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: independent_vhr10_6-4
  In Collection: Independent models
  Config: configs/independent/independent_vhr10_6-4.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
