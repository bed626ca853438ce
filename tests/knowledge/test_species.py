from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tibet_d2.errors import UserError
from tibet_d2.knowledge.species import (
    SHIPPED,
    Species,
    by_name,
    describe,
    name_key,
    read_species,
    split_names,
    write_species,
)

NAMES = st.sampled_from(["no", "007", "null", "1e3", "雪豹", "a: b", "#1", "Père David's deer"])


@given(st.lists(NAMES, min_size=1, unique_by=name_key))
def test_any_name_survives_the_file(tmp_path_factory, names):
    file = tmp_path_factory.mktemp("species") / "species.yaml"
    species = [Species(name, name, (name,), ("grey: pale",), ("cliffs",)) for name in names]
    write_species(file, species)
    assert read_species(file) == species


def test_entries_are_matched_by_name_and_the_rest_use_their_name(tmp_path):
    file = tmp_path / "species.yaml"
    file.write_bytes(
        b"\xef\xbb\xbfspecies:\r\n- name: Snow Leopard\r\n  appearance: grey\xc2\xa0fur\r\n"
    )
    okapi, leopard = describe(["okapi", "snow_leopard"], str(file))
    assert okapi.prompts == ["a photo of a okapi"]
    assert leopard.prompts == ["a photo of a snow leopard", "a photo of a snow leopard, grey fur"]


def test_both_papers_species_are_shipped_under_the_papers_names():
    names = split_names(
        "Argali sheep, Equus kiang, Gyps himalayensis, Himalayan rabbit, Lynx, Snow Leopard, "
        "Tibetan Crane, Tibetan eared-pheasant, Tibetan red deer, Tibetan antelope, "
        "Vulpes ferrilata, wolf, yak, Giant panda, Red panda, Yellow-throated marten, "
        "Tibetan macaque, Golden snub-nosed monkey, Porcupine, Wild boar, Sambar, Tufted deer, "
        "Chinese serow, Blue sheep"
    )
    species = describe(names, "")
    assert [s.name for s in species] == names
    assert len({s.appearance for s in species if s.habitat and "model" in s.written_by}) == 24


def test_a_stored_entry_hides_the_shipped_one_and_reads_back_the_same(tmp_path):
    file, species = tmp_path / "species.yaml", [Species("yak"), *describe(["Equus kiang"], "")]
    write_species(file, species)
    assert describe(["yak", "Equus kiang"], str(file)) == species


def test_names_are_split_as_people_type_them():
    assert split_names(" snow  leopard,yak; Yak,\N{FULLWIDTH COMMA}狼,") == [
        "snow leopard",
        "yak",
        "狼",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("yak", "needs a list"),
        ("species: [{name: yak, apperance: dark}]", "entry 1"),
        ("species: [{name: yak}, {name: Yak}]", "two entries"),
        ("species:\n- name: yak\n  name: kiang", "line 3.*duplicate"),
        ("species: [", "not valid YAML"),
        ("format_version: 2\nspecies: []", "newer"),
    ],
)
def test_mistakes_are_named(tmp_path, text, cause):
    (tmp_path / "species.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"species\.yaml.*{cause}"):
        read_species(tmp_path / "species.yaml")


@pytest.mark.parametrize("name", ["yak", "Porcupine", "lynx"])
def test_an_ambiguous_name_keeps_its_prompts_but_gets_no_scientific_name(name, tmp_path):
    shipped = by_name(read_species(SHIPPED))[name.lower()]
    write_species(file := tmp_path / "species.yaml", [shipped])  # as 0.4.0 stored it with a model
    for source in ("", str(file)):
        (species,) = describe([name], source)
        assert not species.scientific_name
        assert [x.lower() for x in species.prompts] == [x.lower() for x in shipped.prompts]
    write_species(file, [replace(species, scientific_name=shipped.scientific_name)])
    assert describe([name], str(file))[0].scientific_name == shipped.scientific_name
