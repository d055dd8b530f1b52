import re
import shlex

import pytest
from conftest import ROOT

from effort_router.core.config.recipes import load_config


@pytest.mark.parametrize(
    ("page", "kinds"),
    [
        ("reproducing", {"builtin", "tau", "search", "browser"}),
        ("environments", {"tau", "search", "browser", "custom"}),
    ],
)
def test_every_command_on_the_page_has_valid_settings(page, kinds):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    for name, words in re.findall(r"^([A-Z]+)=\(([^)]*)\)$", text, re.MULTILINE):
        text = text.replace(f'"${{{name}[@]}}"', " ".join(words.split()))
    commands = map(shlex.split, re.findall(r"^effort-router \w+ (.*?)(?: --dry-run)?$", text, re.MULTILINE))
    assert {load_config(recipe, overrides).env.kind for recipe, *overrides in commands} == kinds
