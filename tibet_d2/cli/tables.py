"""The report of ``check``, for people."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.table import Table

TOTALS = {
    "images": "photos",
    "empty": "empty frames",
    "left_out": "photos left out",
    "sites": "sites",
    "crowd_regions": "crowd regions (ignored)",
    "boxes": "boxes",
}
SIZES = {"small": "under 32 px", "medium": "32 to 96 px", "large": "over 96 px"}


def print_check(report: Mapping[str, Any]) -> None:
    splits, problems = report["splits"].values(), report["problems"]
    table = Table("", *report["splits"], box=None)
    for column in table.columns[1:]:
        column.justify = "right"
    for key, title in TOTALS.items():
        table.add_row(title, *(f"{x[key]:,}" for x in splits))
    for key, title in SIZES.items():
        table.add_row(f"  {title}", *(f"{x['box_sizes'][key]:,}" for x in splits))
    table.add_row("  median side, px", *(f"{x['box_side']['median'] or 0:,.0f}" for x in splits))
    table.add_row("boxes (photos) of")
    for name in next(iter(splits), {"species": ()})["species"]:
        counts = (x["species"][name] for x in splits)
        table.add_row(f"  {name}", *(f"{x['boxes']:,} ({x['images']:,})" for x in counts))

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table, "")
    for x in sorted(problems, key=lambda x: (x["error"], x["kind"])):  # errors stay on the screen
        console.out(f"{'error' if x['error'] else 'warning'}: {x['file']}: {x['cause']}")
    kinds = ", ".join(f"{kind} ({n})" for kind, n in Counter(x["kind"] for x in problems).items())
    errors = sum(x["error"] for x in problems)
    summary = f"{errors} error(s) and {len(problems) - errors} warning(s): {kinds}."
    console.out(summary if problems else "No problems.")
