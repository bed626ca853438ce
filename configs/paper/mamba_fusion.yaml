# The published settings, and the last row of Table 5. They need a GPU and access to DINOv3.
# The paper gives no widths or encoder sizes: those are Deformable DETR's and Mamba's usual ones.
_BASE_: ../mamba_fusion.yaml
MODEL:
  CLIP:
    SIZE: 224
  DINO:
    NAME: facebook/dinov3-vits16-pretrain-lvd1689m
    SIZE: 640
  FUSION:
    WIDTH: 256
    HEADS: 8
    SPC_WIDTHS: [64, 128, 256]
    FMB_LEVELS: [0, 1, 2]
    MAMBA_STATE: 16
    MAMBA_EXPAND: 2
    MAMBA_NORM: False
  DETR:
    LAYERS: 6
    HEADS: 8
    FFN_WIDTH: 1024
    MIN_QUERIES: 300
    MAX_QUERIES: 300
    DENOISING_QUERIES: 0
    BOX_HEAD: ffn
    CLASS_LOSS: cross_entropy
    NMS_THRESH_TEST: 1.0
INPUT:
  SIZE: 640
  AUGMENT:
    MULTI_SCALE: [0.75, 1.25]
SOLVER:
  MUON: False
  EPOCHS: 250
  IMS_PER_BATCH: 8
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.05
  CHECKPOINT_PERIOD: 1000
OUTPUT_DIR: output/paper/mamba_fusion
