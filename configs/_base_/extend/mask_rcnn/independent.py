_base_ = ['../common.py', '../../methods/independent.py']
