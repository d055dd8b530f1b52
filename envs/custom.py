"""A user's own environment: a function `(config) -> Suite`, named by `env.custom.loader`."""

import inspect
import os
import re
import sys
from collections import Counter
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from effort_router.core.config import Config
from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.records import Task
from effort_router.core.seeds import digest_of, file_digest
from effort_router.core.splits import prompt_key
from effort_router.envs.guard import guarded, with_place
from effort_router.envs.suite import LiveSuite, Suite


def load(config: Config) -> Suite:
    loader = config.env.custom.loader or ""
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", loader) or ".py:" in loader:
        raise UserError("name your loader as module:function, such as env.custom.loader=my_env:load for my_env.py")
    module_name, function = loader.split(":")
    # Last, so that no file in the working directory takes the place of an installed package.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = import_module(module_name)
        if not callable(getattr(module, function, None)):
            raise UserError(f"{module.__file__ or module_name} has no function {function}")
        suite = getattr(module, function)(config)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{loader} raised {with_place(error)}") from None
    if not isinstance(suite, LiveSuite) or not callable(suite.open):
        raise UserError(f"{loader} must return Suite.of(config, name, tasks, open)")
    _check_tasks(suite, loader)

    # Editing the module or the data outdates the stages that ran on them.
    files = [Path(inspect.getfile(module)), config.env.path]
    digest = digest_of([suite.digest, suite.tasks, suite.splits, [file_digest(x) for x in files if x and x.is_file()]])
    return replace(suite, open=guarded(suite.open), digest=digest)


def _check_tasks(suite: Suite, loader: str) -> None:
    if not isinstance(suite.tasks, list) or not all(isinstance(task, Task) for task in suite.tasks):
        raise UserError(f"{loader}: the tasks must be a list of Task(id, prompt)")
    for task in suite.tasks:
        parse(Task, vars(task), f"{loader}, task {task.id!r}")
    if repeated := [key for key, count in Counter(task.id for task in suite.tasks).items() if count > 1]:
        raise UserError(f"{loader}: two tasks have the id {repeated[0]!r}")
    if suite.splits is None:
        return
    known = set(suite.tasks)
    split_of: dict[str, str] = {}
    for name in ("train", "validation", "test"):
        if not suite.splits.get(name) or not known.issuperset(suite.splits[name]):
            raise UserError(f"{loader}: splits needs a list of the suite's tasks under {name!r}")
        for task in suite.splits[name]:
            if (other := split_of.setdefault(prompt_key(task), name)) != name:
                raise UserError(f"{loader}: the prompt of task {task.id!r} is in both the {other} and {name} splits")
