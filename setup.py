from setuptools import find_packages, setup

setup(
    name="tibet_d2",
    version="0.4.0",
    description="Wildlife detectors for Detectron2",
    license="Apache-2.0",
    python_requires=">=3.13",
    # The configs are installed inside the package, so that `--config mamba_fusion` works anywhere.
    packages=[*find_packages(include=["tibet_d2*"]), "tibet_d2.configs"],
    package_dir={"tibet_d2.configs": "configs"},
    package_data={
        "tibet_d2.configs": ["*.yaml", "*/*.yaml"],
        "tibet_d2.knowledge": ["*.yaml"],
        "tibet_d2.pages": ["*.html", "*.js"],
    },
    # Detectron2 and mamba-ssm come from conda-forge: see environment.yml.
    install_requires=[
        "av>=19",
        "filelock",
        "httpx",
        "huggingface_hub>=1.32",
        "jinja2",
        "matplotlib",
        "numba",
        "onnx",
        "onnxruntime>=1.20",
        "open_clip_torch>=3",
        "pillow",
        "platformdirs",
        "pycocotools",
        "python-dateutil",
        "pyyaml",
        "rich",
        "ruamel.yaml",
        "safetensors",
        "scipy",
        "timm",
        "torch>=2.7",
        "torchvision",
        "transformers>=5.1",  # before it, DETR keeps its backbone elsewhere
        "typer",
    ],
    entry_points={"console_scripts": ["tibet-d2 = tibet_d2.cli:main"]},
)
