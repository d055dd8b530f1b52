"""From a config to its suite."""

from dataclasses import replace
from importlib import import_module

from effort_router.core.config import Config
from effort_router.envs.data.logs.references import digest_of_references, read_references
from effort_router.envs.suite import Suite


def load_suite(config: Config) -> Suite:
    suite: Suite = import_module(f"effort_router.envs.{config.env.source.loader}").load(config)
    if not config.collect.path:
        return suite
    logs = read_references(config.collect.path, config)
    digest = suite.digest + digest_of_references(logs.trajectories)
    return replace(suite, references=logs.trajectories, notes=suite.notes + logs.notes, digest=digest)
