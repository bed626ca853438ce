"""Time the gallery of a large run in headless Chromium: ``page.py [PHOTOS]``."""

import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tibet_d2.inference.gallery import write_gallery
from tibet_d2.inference.journal import open_journal

SPECIES = {str(i): f"species {i}" for i in range(12)}


def write_run(folder: Path, photos: int) -> Path:
    """Made-up results, with two boxes in the average photo."""
    rng = random.Random(0)
    with open_journal(folder / "progress.sqlite") as journal:
        for i in range(photos):
            boxes = [
                {
                    "category": "1",
                    "conf": rng.uniform(0.3, 1),
                    "bbox": [rng.random() / 2 for _ in range(4)],
                    "classifications": [[rng.choice(list(SPECIES)), 0.9]],
                }
                for _ in range(rng.randrange(5))
            ]
            entry = {"file": f"cam{i // 500}/IMG_{i:05}.JPG", "width": 2048, "height": 1536}
            journal.add(entry | {"detections": boxes}, f"{i:020x}")
        with (folder / "index.html").open("w", encoding="utf-8") as file:
            write_gallery(file, journal, SPECIES, list(SPECIES.values()), ".", 0.3)
    return folder / "index.html"


def main(photos: int) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = write_run(Path(folder), photos)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        print(f"{photos:,} photos make a page of {file.stat().st_size / 1e6:.0f} MB.")
        steps = {
            "open": lambda: page.goto(file.as_uri()),
            "change the score": lambda: page.fill("#score", "0.5"),
            "choose a species": lambda: page.select_option("#show", "3"),
            "turn the page": lambda: page.click("#next"),
        }
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            print(f"{name}: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
