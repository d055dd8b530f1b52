"""Settings of the numerical libraries that they take only from the environment, as they load."""

import os

SETTINGS = {
    # By default an idle thread spins on its core. When another job needs that core, the threads hold each other up, and
    # a decision takes many times as long as on one thread.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_THREAD_TIMEOUT": "4",  # its shortest
    # On a CPU with bfloat16, torch keeps a compiled kernel for each of the last 1,024 shapes, in each of two caches.
    # Decisions need few shapes, and training seldom has the same one twice, so the rest only take up memory.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "128",
    "LRU_CACHE_CAPACITY": "128",
}


def configure_numerics() -> None:
    """To be called before torch and numpy are imported. A user's own setting stays."""
    for name, value in SETTINGS.items():
        os.environ.setdefault(name, value)
