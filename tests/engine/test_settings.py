import shutil

import pytest

from tibet_d2.config import load_config
from tibet_d2.engine.settings import complete_config, take_species_from


@pytest.mark.parametrize(
    ("config", "side", "pairs", "sizes"),
    [
        ("mamba_fusion", 12, [], (576, 504)),
        ("mamba_fusion", 13, [], (384, 336)),
        ("mamba_fusion", 5, ["INPUT.SIZE", "256"], (256, 336)),
        ("mamba_fusion", 5, ["INPUT.SMALL_ANIMAL", "0.0"], (384, 336)),
        ("cecs_clip", 5, [], (896, 336)),
    ],
)
def test_small_animals_raise_a_resolution_that_nobody_set(make_photo, config, side, pairs, sizes):
    photos = [make_photo(1, [[0, 0, 0, x, x] for x in (1, side, 90)]), make_photo(2, [])]
    cfg = complete_config(load_config(config, pairs), photos)
    assert sizes == (cfg.INPUT.SIZE, cfg.MODEL.DINO.SIZE)


def test_trained_weights_bring_their_resolution(trained):
    take_species_from(cfg := load_config("mamba_fusion"), trained / "model")
    assert (cfg.INPUT.SIZE, cfg.MODEL.DINO.SIZE) == (96, 84)


def test_trained_weights_bring_their_room_for_herds(trained, tmp_path):
    config = shutil.copytree(trained / "model", tmp_path / "model") / "config.yaml"
    config.write_text(config.read_text().replace("COUNT: 150", "COUNT: 800"))
    take_species_from(cfg := load_config("mamba_fusion"), config.parent)
    assert cfg.TEST.DETECTIONS_PER_IMAGE == cfg.MODEL.DETR.MAX_QUERIES == 800


def test_a_stated_number_of_steps_is_kept(make_photo, root, tmp_path):
    photos = [make_photo(1, [[0, 0, 0, 50, 50]])]
    (file := tmp_path / "mine.yaml").write_text(
        f"_BASE_: {root}/configs/cecs_clip.yaml\nSOLVER: {{MAX_ITER: 77}}"
    )
    for cfg in load_config(str(file)), load_config("cecs_clip", ["SOLVER.MAX_ITER", "77"]):
        assert complete_config(cfg, photos).SOLVER.MAX_ITER == 77


def test_settings_that_do_nothing_are_named(make_photo, capsys):
    photos = [make_photo(1, [[0, 0, 0, 50, 50]])]
    complete_config(load_config("cecs_clip"), photos)
    assert not capsys.readouterr().err
    complete_config(
        load_config("cecs_clip", ["INPUT.MIN_SIZE_TEST", "640", "SOLVER.STEPS", "(9,)"]), photos
    )
    assert "do nothing: INPUT.MIN_SIZE_TEST, SOLVER.STEPS" in capsys.readouterr().err
