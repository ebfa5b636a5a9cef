_base_ = ['../common.py', '../../methods/mma.py']
