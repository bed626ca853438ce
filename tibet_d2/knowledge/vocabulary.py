"""Things that a wildlife photo may show besides the user's species. The lists are model-written."""

from .species import name_key

MIN_PERSON_SCORE = 0.15  # from which a person is blurred, whatever the detection threshold

_NOT_SPECIES = {
    "animal": ("animal", "animals"),
    "person": ("person", "people", "human", "humans", "homo sapiens"),
    "vehicle": ("vehicle", "vehicles", "car", "cars"),
}


def kind_of(name: str) -> str | None:
    """``animal``, ``person`` or ``vehicle``, for a class that means one of them and no species."""
    return next((kind for kind, names in _NOT_SPECIES.items() if name_key(name) in names), None)


def _listed(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


ANIMALS = _listed(
    """
    aardvark, anteater, antelope, armadillo, baboon, badger, bat, beaver, bison, black bear, bobcat,
    brown bear, buffalo, camel, capybara, cat, cheetah, chimpanzee, chipmunk, civet, cow, coyote,
    deer, dog, donkey, elephant, elk, fox, gazelle, giraffe, goat, gorilla, hare, hedgehog,
    hippopotamus, horse, hyena, ibex, impala, jackal, jaguar, kangaroo, koala, lemur, leopard, lion,
    llama, lynx, marmot, marten, mongoose, monkey, moose, mouse, opossum, otter, panda, pangolin,
    pig, polar bear, porcupine, puma, rabbit, raccoon, rat, reindeer, rhinoceros, seal, sheep,
    skunk, squirrel, tapir, tiger, warthog, weasel, wild boar, wildebeest, wolf, wombat, yak, zebra,
    chicken, crane, crow, duck, eagle, flamingo, goose, guineafowl, gull, heron, ostrich, owl,
    parrot, penguin, pheasant, pigeon, songbird, stork, turkey, vulture,
    crocodile, frog, lizard, snake, turtle, crab, dolphin, fish, insect, jellyfish, shark, whale
    """
)
SCENERY = _listed(
    """
    tree, tree trunk, branch, bush, leaf, grass, log, rock, patch of ground, snow, puddle, cloud,
    sky, shadow, fence, post, road, building, sign, landscape, forest, dark night
    """
)
