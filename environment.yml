# The CPU environment. With an NVIDIA driver present, ./run takes Detectron2's CUDA build instead
# and adds mamba-ssm.
name: tibet_d2
channels:
  - conda-forge
dependencies:
  - python>=3.13,<3.15  # the newest that Detectron2 is built for; ONNX Runtime has no 3.15
  - detectron2 ==0.6 cpu*
  - pytorch>=2.7
  - torchvision
  - numba
  - scipy
  - pillow
  - python-dateutil
  - pyyaml
  - ruamel.yaml
  - httpx
  - filelock
  - platformdirs
  - typer
  - rich
  - jinja2
  - matplotlib-base
  - setuptools<82  # detectron2.model_zoo imports pkg_resources
  - pip
  # checks
  - pytest
  - pytest-xdist
  - hypothesis
  - ruff
  - mypy
  - types-pyyaml
  - types-python-dateutil
  - frictionless
  - pip:
      - open_clip_torch>=4.3
      - transformers>=5.1
      - timm
      - huggingface_hub>=2.10
      - safetensors
      - av>=19
      - chardet>=7.9
      - pillow-heif
      - python-calamine>=0.12
      - tzlocal
      - tzdata
      - onnx
      - onnxruntime>=1.20
      # checks
      - import-linter
      - playwright
      - openpyxl
