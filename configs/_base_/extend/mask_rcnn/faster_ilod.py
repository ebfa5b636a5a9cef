_base_ = ['../common.py', '../../methods/faster_ilod.py']
