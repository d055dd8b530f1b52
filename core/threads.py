"""How the numerical libraries' threads wait for work."""

import os


def wait_without_spinning() -> None:
    """Takes effect only before torch and numpy are imported, and leaves a user's own setting alone.

    By default an idle thread spins on its core. When another job needs that core, the threads hold each other up, and a
    decision takes many times as long as on one thread.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # its shortest
