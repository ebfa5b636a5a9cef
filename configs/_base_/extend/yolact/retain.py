_base_ = '../retain.py'
