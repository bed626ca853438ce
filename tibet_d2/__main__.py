"""``python -m tibet_d2`` is the ``tibet-d2`` command, in the form that ``torchrun -m`` takes."""

from .cli import main

main()
