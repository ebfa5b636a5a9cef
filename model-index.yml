Import:
  - configs/ykd/metafile.yml
  - configs/mma/metafile.yml
  - configs/faster_ilod/metafile.yml
  - configs/ilod/metafile.yml
  - configs/finetune/metafile.yml
  - configs/joint/metafile.yml
  - configs/independent/metafile.yml
  - configs/retain/metafile.yml
  - configs/multi_teacher/metafile.yml
