"""Sparing the garbage collector the million objects that torch, transformers and TRL make as they load.

They live as long as the process, yet are walked several times during the import, once for every trainer, and again at
exit. Only commands use this, so a program that imports the package keeps its own collector settings.
"""

import atexit
import gc
from functools import cache
from importlib import import_module


def skip_collection_at_exit() -> None:
    atexit.register(gc.freeze)


@cache
def import_for_good(module: str) -> None:
    """Cycles that are alive now are never collected. So only the first call acts, before there is a trainer."""
    gc.collect()
    gc.disable()
    try:
        import_module(module)
        gc.freeze()
    finally:
        gc.enable()
