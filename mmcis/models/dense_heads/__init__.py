"""The batched paths of the RPN and of YOLACT's heads."""
