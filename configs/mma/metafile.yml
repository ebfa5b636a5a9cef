Collections:
- Name: MMA
  Metadata:
    Architecture:
    - Mask R-CNN
  README: configs/mma/README.md
Models:
- Name: mma_carparts_12-2
  In Collection: MMA
  Config: configs/mma/mma_carparts_12-2.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: mma_carparts_12-6
  In Collection: MMA
  Config: configs/mma/mma_carparts_12-6.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: mma_vhr10_6-2
  In Collection: MMA
  Config: configs/mma/mma_vhr10_6-2.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: mma_vhr10_6-4
  In Collection: MMA
  Config: configs/mma/mma_vhr10_6-4.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: mma_voc_10-10
  In Collection: MMA
  Config: configs/mma/mma_voc_10-10.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: mma_voc_10-2
  In Collection: MMA
  Config: configs/mma/mma_voc_10-2.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: mma_voc_10-5
  In Collection: MMA
  Config: configs/mma/mma_voc_10-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: mma_voc_15-1
  In Collection: MMA
  Config: configs/mma/mma_voc_15-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: mma_voc_15-5
  In Collection: MMA
  Config: configs/mma/mma_voc_15-5.py
  Weights: ./
  Metadata:
    Training Data: SBD
- Name: mma_voc_19-1
  In Collection: MMA
  Config: configs/mma/mma_voc_19-1.py
  Weights: ./
  Metadata:
    Training Data: SBD
