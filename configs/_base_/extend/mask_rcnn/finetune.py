_base_ = ['../common.py', '../../methods/finetune.py']
