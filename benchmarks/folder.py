"""Measure ``tibet-d2 detect`` on a long folder: ``folder.py MODEL PHOTOS [COUNT ...]``.

PHOTOS are linked over and over to make COUNT files. For each count it gives the command's time,
peak memory and open files.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

from tibet_d2.data.images import find_photos

PER_CAMERA = 500


def run_command(model: str, photos: list[Path], count: int) -> tuple[float, float, int]:
    """Seconds, peak GiB, and the most files that were seen open."""
    with tempfile.TemporaryDirectory() as name:
        for i, photo in enumerate(islice(cycle(photos), count)):
            link = Path(name, "card", f"cam{i // PER_CAMERA}", f"{i}{photo.suffix}")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(photo.resolve())
        command = "tibet-d2", "detect", f"{name}/card", "--model", model, "--out", f"{name}/out"
        start, files, peak = time.perf_counter(), 0, 0.0
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.returncode is None:
                files = max(files, len(list(Path(f"/proc/{process.pid}/fd").iterdir())))
                status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
                peak = int(status.split()[0]) / 2**20 if status else peak
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
        if process.returncode:
            sys.exit(f"This failed: {' '.join(command)}")
        return time.perf_counter() - start, peak, files


def main(model: str, folder: str, *counts: str) -> None:
    photos = find_photos(Path(folder))
    run_command(model, photos, 1)  # which compiles the model
    print("| photos | time | peak memory | open files |")
    for count in map(int, counts or (1000, 10_000)):
        seconds, peak, files = run_command(model, photos, count)
        print(f"| {count:,} | {seconds:.0f} s | {peak:.2f} GiB | {files} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
