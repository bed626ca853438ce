"""The ``tibet-d2`` command. Each subcommand imports what it needs, so that help is quick."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..errors import UserError, plain_errors
from ..model_folder import find_model
from ..processes import is_first, joined

LLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"

app = typer.Typer(
    help="Train wildlife detectors, and run them on photos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,  # which would double the time that help takes
)

Data = Annotated[Path, typer.Argument(help="A dataset's folder, YOLO .yaml or COCO .json.")]
Out = Annotated[Path, typer.Option(help="The folder to write to.")]
Settings = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY VALUE]...", help="Config settings to change.")
]
SpeciesFile = Annotated[Path | None, typer.Option(help="Descriptions of the species.")]
Names = Annotated[str | None, typer.Option(help='Names, such as "snow leopard, yak".')]
Design = Literal[
    "simpleRandom",
    "systematicRandom",
    "clusteredRandom",
    "experimental",
    "targeted",
    "opportunistic",
]
MODEL_HELP = "The `model` folder of a training run."


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("tibet_d2"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the release.")
    ] = False,
) -> None:
    pass


def _begin(settings: list[str] | None) -> None:
    """The imports that follow take seconds, so refuse stray words now, and show a sign of life."""
    if settings and not settings[0].isupper():
        raise UserError(
            f"Unexpected {settings[0]!r}. Put quotes around names or a path with spaces. "
            "Settings go last, as KEY VALUE pairs."
        )
    if is_first():
        print("Loading...", file=sys.stderr)


@app.command()
def train(
    data: Data,
    out: Out,
    settings: Settings = None,
    config: Annotated[
        str | None,
        typer.Option(help="cecs_clip (the default), mamba_fusion (with --unlabelled), or a file."),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="By default, this follows the dataset's size.")
    ] = None,
    species_file: SpeciesFile = None,
    unlabelled: Annotated[
        Path | None, typer.Option(help="More photos, which a teacher labels for it.")
    ] = None,
    teacher: Annotated[
        Path | None, typer.Option(help="A model to label them. By default, one is trained first.")
    ] = None,
) -> None:
    """Train a detector. The same command again continues where it stopped."""
    if teacher and not unlabelled:
        raise UserError("Give --unlabelled, with the photos that --teacher is to label.")
    _begin(settings)
    from ..config import load_config
    from ..engine.teaching import Teaching, teacher_config
    from ..engine.train import train_on

    cfg = load_config(config or ("mamba_fusion" if unlabelled else "cecs_clip"), settings or ())
    cfg.OUTPUT_DIR = str(out)
    cfg.SOLVER.EPOCHS = epochs or cfg.SOLVER.EPOCHS
    cfg.MODEL.SPECIES.FILE = str(species_file or cfg.MODEL.SPECIES.FILE)
    with joined(cfg.MODEL.DEVICE):
        teaching = None
        if unlabelled:
            source = find_model(teacher) if teacher else teacher_config(cfg, settings or ())
            teaching = Teaching(unlabelled, source)
        train_on(cfg, data, teaching)


@app.command()
def evaluate(
    model: Annotated[Path, typer.Argument(help=MODEL_HELP)],
    data: Data,
    out: Out,
    settings: Settings = None,
    split: Annotated[
        Literal["train", "val", "test"] | None,
        typer.Option(help="By default val, or the only split that there is."),
    ] = None,
) -> None:
    """Score a model against labels. Writes results.json and index.html."""
    _begin(settings)
    from ..checkpoint import load_model_config
    from ..data.discover import evaluation_split, find_train_split
    from ..engine.evaluate import evaluate_saved

    folder = find_model(model)
    cfg = load_model_config(folder, settings or ())
    with joined(cfg.MODEL.DEVICE):
        evaluate_saved(cfg, folder, evaluation_split(data, split), out, find_train_split(data))


@app.command()
def detect(
    path: Annotated[
        Path, typer.Argument(help="A photo or video, or a folder of them at any depth.")
    ],
    out: Out,
    settings: Settings = None,
    model: Annotated[Path | None, typer.Option(help=f"{MODEL_HELP} Or an exported one.")] = None,
    species: Names = None,
    species_file: SpeciesFile = None,
    min_score: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="Leave out lower scores. By default the model's own, or 0.3."
        ),
    ] = None,
    tile: Annotated[
        int | None, typer.Option(min=64, help="Also search squares of this many pixels.")
    ] = None,
    interval: Annotated[float, typer.Option(min=0, help="Seconds between a video's frames.")] = 1.0,
    draw: Annotated[bool, typer.Option("--draw", help="Also save copies with boxes.")] = False,
) -> None:
    """Find animals, by a --model or by --species names alone. The same command continues it."""
    if (model is None) == (species is None and species_file is None):
        raise UserError('Give either --model RUN/model, or --species "snow leopard, yak".')
    _begin(settings)
    from ..inference.card import find_media
    from ..inference.detector import Detector
    from ..inference.folder import Options, detect_files

    def load() -> Detector:
        score, pairs = min_score, settings or ()
        if model is not None:
            return Detector.load(model, min_score=score, overrides=pairs)
        return Detector.from_species(species, file=species_file, min_score=score, overrides=pairs)

    with joined():
        detect_files(find_media(path), out, load, Options(tile, interval, draw))


@app.command()
def export(
    model: Annotated[Path, typer.Argument(help=MODEL_HELP)],
    out: Out,
    settings: Settings = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="Smaller and faster on a CPU, as `detect` runs it.")
    ] = False,
) -> None:
    """Write model.onnx, which runs without Detectron2 or PyTorch."""
    _begin(settings)
    from ..inference.export.build import export

    export(model, out, int8, settings or ())


@app.command()
def summarize(
    folder: Annotated[Path, typer.Argument(help="The --out of `detect`.")],
    gap: Annotated[float, typer.Option(min=0, max=1e6, help="Minutes that part two events.")] = 30,
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Leave out lower scores.")] = 0,
    deployments: Annotated[
        Path | None, typer.Option(help="A CSV or Excel table of the cameras' positions and dates.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(help="Of the cameras' clocks, where the table gives none.")
    ] = None,
    trust_dates: Annotated[
        bool, typer.Option("--trust-dates", help="Accept dates that reach a year beyond the files.")
    ] = False,
    species_file: Annotated[Path | None, typer.Option(help="For scientific names.")] = None,
    title: Annotated[
        str | None, typer.Option(help="The project's; by default the folder's.")
    ] = None,
    description: Annotated[str | None, typer.Option(help="Of the package.")] = None,
    license: Annotated[
        Literal["CC0-1.0", "CC-BY-4.0", "CC-BY-NC-4.0"], typer.Option(help="Of the package.")
    ] = "CC-BY-NC-4.0",
    exact_coordinates: Annotated[
        bool, typer.Option("--exact-coordinates", help="Do not round positions to 0.1 degrees.")
    ] = False,
    contributor: Annotated[str, typer.Option(help="Who made the package.")] = "tibet_d2",
    sampling_design: Annotated[
        Design, typer.Option(help="How the places were chosen.")
    ] = "opportunistic",
) -> None:
    """Turn detections into independent events, rates and activity by hour."""
    from ..inference.survey.package_metadata import PackageMetadata
    from ..inference.survey.summary import Options, summarize

    title = title or folder.resolve().name
    package = PackageMetadata(
        title, description, contributor, sampling_design, license, exact_coordinates
    )
    options = Options(gap, min_score, deployments, timezone, trust_dates, species_file, package)
    summarize(folder, options)


@app.command()
def check(
    data: Data,
    as_json: Annotated[bool, typer.Option("--json", help="Print it for programs.")] = False,
) -> None:
    """Count a dataset's photos and boxes, and list its problems. Errors make the exit status 1."""
    from ..data.check import check
    from .tables import print_check

    report = check(data)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_check(report)
    raise typer.Exit(int(any(problem["error"] for problem in report["problems"])))


@app.command()
def split(
    data: Data,
    out: Out,
    ratios: Annotated[str, typer.Option(help="train:val:test, or train:val.")] = "7:2:1",
    by: Annotated[
        Literal["site", "random"], typer.Option(help="Whether whole sites stay together too.")
    ] = "site",
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Divide a dataset evenly by species, with each burst and near-copy on one side."""
    from ..data.splitting import split_dataset

    split_dataset(data, out, ratios, by, seed)


@app.command()
def describe(
    out: Annotated[Path, typer.Option(help="The species file to write, or to add to.")],
    data: Annotated[Path | None, typer.Argument(help="A dataset, whose photos then help.")] = None,
    settings: Settings = None,
    species: Names = None,
    llm: Annotated[
        str | None, typer.Option(help=f"A language model's name or folder. By default {LLM}.")
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(help="Ask --llm at this OpenAI-compatible address instead.")
    ] = None,
    vlm: Annotated[str, typer.Option(help="The model that captions photos, always here.")] = VLM,
) -> None:
    """Write descriptions of species. Entries that the file already has stay as they are."""
    from ..knowledge.species import split_names

    names = split_names(species or "")
    if names and data and settings and len(settings) % 2:  # the first KEY stood in DATA's place
        data, settings = None, [str(data), *settings]
    if (data is None) != bool(names):
        raise UserError('Give either a dataset, or --species "snow leopard, yak".')
    if endpoint and not llm:
        raise UserError("Give --llm, with the name of a model that --endpoint serves.")
    _begin(settings)
    from ..config import load_config
    from ..data.discover import evaluation_split
    from ..engine.describe import Authors, describe_species

    split = evaluation_split(data, "train") if data else None
    names = split.boxed_species() if split else names
    authors = Authors(llm or LLM, endpoint, vlm)
    describe_species(names, split, out, authors, load_config("cecs_clip", settings or ()))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with plain_errors():
        app()
