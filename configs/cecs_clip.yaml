# The recommended CECS-CLIP detector: CLIP stays frozen, and boxes are borrowed from DETR.
_BASE_: base/training.yaml
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  BACKBONE:
    NAME: build_clip_resnet_backbone
    FREEZE_AT: 6  # the stem, four layers and the attention pool
  PROPOSAL_GENERATOR:
    NAME: PretrainedProposals
  CECS:
    CALIBRATE: True
  PROPOSALS:
    MAPS: True
  ROI_HEADS:
    NAME: CECSCLIPROIHeads
    BATCH_SIZE_PER_IMAGE: 16
    POSITIVE_FRACTION: 1.0
    NMS_THRESH_TEST: 0.7
INPUT:
  SIZE: 896
  KEEP_ASPECT: True
SOLVER:
  IMS_PER_BATCH: 2
  MIN_EPOCHS: 4
  EPOCH_SCALE: 37.0  # borrowed boxes leave little to learn,
  DRAWS_PER_ANIMAL: 2.0  # except in crowds, of which a step sees only 16 regions
CACHE:
  REUSE: 30
OUTPUT_DIR: output/cecs_clip
