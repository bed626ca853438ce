import pytest

from tibet_d2.config import default_config, flatten, load_config
from tibet_d2.errors import UserError
from tibet_d2.files import check_format


def test_a_whole_number_will_do_for_any_float(tmp_path):
    for key, default in flatten(default_config()):
        if isinstance(default, float):
            whole = int(key == "SOLVER.BASE_LR")
            value = dict(flatten(load_config("cecs_clip", [key, str(whole)])))[key]
            assert value == whole and isinstance(value, float)
    (file := tmp_path / "mine.yaml").write_text("DATASETS: {HOLD_OUT: 0}\nCACHE: {BUDGET_GB: 32}")
    cfg = load_config(str(file))
    assert repr((cfg.DATASETS.HOLD_OUT, cfg.CACHE.BUDGET_GB)) == "(0.0, 32.0)"


def test_our_configs_are_read_as_detectron2_reads_them(root):
    for file in (root / "configs").rglob("*.yaml"):
        (theirs := default_config()).merge_from_file(str(file))
        assert load_config(str(file)) == theirs


@pytest.mark.parametrize("text", ["", "- a", "MODEL: 3", "MODEL: {COLOUR: red}", "SEED: [1"])
def test_an_unusable_config_is_named(tmp_path, text):
    (file := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=r"mine\.yaml: not (a usable config|valid YAML)"):
        load_config(str(file))


def test_older_formats_open_and_newer_ones_do_not():
    for version in (1, "1", "1.0", 2):
        check_format("file", version, 2)
    for version, cause in ((3, "needs a newer"), ("10", "needs a newer"), ("one", "whole number")):
        with pytest.raises(UserError, match=cause):
            check_format("file", version, 2)
