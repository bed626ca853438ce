import os
import shutil
import subprocess
import sys
import zipfile

import pytest

LACKS_DETECTRON2 = """
import sys
class Absent:
    def find_spec(name, *_):
        if name == "detectron2":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
"""


def test_the_wheel_holds_every_file_and_trains_elsewhere(root, tiny, synthetic, tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for name in ("tibet_d2", "configs"):
        shutil.copytree(root / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    wanted = {
        f"tibet_d2/{x.relative_to(source).as_posix().removeprefix('tibet_d2/')}"
        for x in source.rglob("*.*")
    }
    for name in ("setup.py", "pyproject.toml", "LICENSE"):
        shutil.copy(root / name, source)
    flags = "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--wheel-dir", tmp_path
    subprocess.check_call([sys.executable, "-m", "pip", "wheel", *flags, source])
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert wanted <= set(wheel.namelist())
        assert any(name.endswith("/LICENSE") for name in wheel.namelist())
        wheel.extractall(installed)

    script = (
        "import tibet_d2.configs as x; assert 'installed' in x.__file__; import tibet_d2.__main__"
    )
    args = "train", synthetic, "--out", "run", "--epochs", "1", *tiny
    env = os.environ | {"PYTHONPATH": str(installed)}
    subprocess.check_call([sys.executable, "-c", script, *args], cwd=tmp_path, env=env)
    assert (tmp_path / "run/eval/index.html").is_file()


@pytest.mark.parametrize(
    "code",
    [
        "sys.argv += 'train DATA --out RUN'.split(); import tibet_d2.__main__",
        "from tibet_d2 import add_tibet_config",
        "from tibet_d2 import Detector; Detector.from_species('yak')",
    ],
)
def test_without_detectron2_the_error_says_how_to_get_it(code):
    done = subprocess.run([sys.executable, "-c", LACKS_DETECTRON2 + code], capture_output=True)
    assert b"conda install -c conda-forge detectron2" in done.stderr.splitlines()[-1]
