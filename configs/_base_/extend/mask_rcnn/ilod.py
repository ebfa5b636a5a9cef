_base_ = ['../common.py', '../../methods/ilod.py']
