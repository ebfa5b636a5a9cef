Collections:
- Name: Joint training
  Metadata:
    Architecture:
    - Mask R-CNN
  README: configs/joint/README.md
Models:
- Name: joint_carparts
  In Collection: Joint training
  Config: configs/joint/joint_carparts.py
  Weights: ./
  Metadata:
    Training Data: Car Parts
- Name: joint_vhr10
  In Collection: Joint training
  Config: configs/joint/joint_vhr10.py
  Weights: ./
  Metadata:
    Training Data: NWPU VHR-10
- Name: joint_voc
  In Collection: Joint training
  Config: configs/joint/joint_voc.py
  Weights: ./
  Metadata:
    Training Data: SBD
