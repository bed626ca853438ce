# The recommended Mamba-fusion detector: ungated weights, and practical on a CPU.
_BASE_: base/training.yaml
MODEL:
  META_ARCHITECTURE: MambaFusionDETR
  BACKBONE:
    NAME: build_mamba_fusion_backbone
  FUSION:
    MAMBA_NORM: True
  DETR:
    EDGE_PIXELS: True
INPUT:
  SMALL_ANIMAL: 0.125  # three of DINO's patches
SOLVER:
  MUON: True
  BASE_LR: 0.004  # too high for AdamW alone
OUTPUT_DIR: output/mamba_fusion
