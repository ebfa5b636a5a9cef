_base_ = './mma_vhr10_6-4.py'
scenario = dict(split='6-2')
