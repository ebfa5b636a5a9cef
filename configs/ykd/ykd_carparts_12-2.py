_base_ = './ykd_carparts_12-6.py'
scenario = dict(split='12-2')
