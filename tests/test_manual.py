"""The manual against the product: its settings, its links, and its worked examples, run as they are written."""

import os
import re
import socket
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from typing import get_args

import pytest
import yaml
from conftest import ROOT
from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from test_publish import hub  # noqa: F401

from effort_router.core.config import Config
from effort_router.core.config.base import Section

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def sections(kind):
    return [each for child in kind.__subclasses__() for each in (child, *sections(child))]


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert [key for x in sections(Section) for key in x.model_fields if not re.search(rf"[`.]{key}[`.]", manual)] == []


def default_of(key):
    kind = Config
    for name in key.split("."):
        field = kind.model_fields[name]
        kinds = [field.annotation, *get_args(field.annotation)]
        kind = next((each for each in kinds if isinstance(each, type) and issubclass(each, BaseModel)), None)
    return None if field.is_required() else to_jsonable_python(field.get_default())


def documented_defaults():
    """Each (key, default) of the tables of settings. A row may hold several, and a column may name their section."""
    for table in re.findall(r"^\| Key \| (?:Default|`sft`).*\n(?:\|.*\n)+", "".join(map(Path.read_text, PAGES)), re.M):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        for row in rows:
            keys = re.findall(r"`([\w.]+)`", row[0])
            for column, cell in zip(header[1:-1], row[1:-1], strict=True):
                defaults = re.split(r", (?![^\[]*\])", cell) if len(keys) > 1 else [cell]
                for key, default in zip(keys, cycle(defaults)) if cell else ():
                    is_whole = key.split(".")[0] in Config.model_fields and column == "Default"
                    yield (key if is_whole else f"{column.strip('`').replace('Default', 'backbone')}.{key}"), default


def test_the_tables_of_settings_give_the_real_defaults():
    """Words in place of a value say what happens while the setting is empty."""
    documented, wrong = list(documented_defaults()), []
    for key, written in documented:
        real = default_of(key)
        if value := re.fullmatch(r"`([^`]+)`|([\d.e-]+)", written):
            is_right = (
                float(value[2]) == pytest.approx(real, rel=0.02) if value[2] else yaml.safe_load(value[1]) == real
            )
        else:
            is_right = real in (None, [], {})
        wrong += [] if is_right else [(key, written, real)]
    assert wrong == [] and len(documented) > 150


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = [
        (page.name, file, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
        if not (target := page.parent / (file or page.name)).exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def section_of(page, heading):
    text = (ROOT / "docs" / page).read_text()
    return text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def follow(text, folder, changes):
    """Runs the shell blocks in a folder that has the clone's examples and configs, and gives what they print."""
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    for old, new in changes.items():
        assert old in script
        script = script.replace(old, new)
    for name in ("examples", "configs"):
        (folder / name).symlink_to(ROOT / name)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "COLUMNS": "120"}
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_the_papers_recipe_runs_small_through_accelerate_launch(base, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    text = section_of("reproducing.md", "Try the recipe on a CPU")
    changes = {
        "HuggingFaceTB/SmolLM2-135M-Instruct": str(base),
        "env.tasks=150": "env.tasks=12",
        "accelerate launch": f"accelerate launch --main_process_ip=127.0.0.1 --main_process_port={port}",
    }
    printed = follow(text, tmp_path, changes)
    table = re.search(r"```csv\n(.*?)```", text, re.DOTALL)[1].splitlines()
    assert table[0] in printed and all(f"\n{row.split(',')[0]}," in printed for row in table[1:])


def test_a_router_is_compared_published_and_used_by_its_name(base, hub, tmp_path):  # noqa: F811
    text = "".join(section_of("publishing.md", x) for x in ("1. Train and compare", "2. Publish", "3. Use it"))
    changes = {"run recorded": f"run recorded router.base={base} router.layers=2", "hf auth login": "true"}
    printed = follow(text, tmp_path, changes)
    assert hub["your-name/my-router"].private and '{"level": "direct"' in printed
    assert re.search(r"Today, always-.*", text)[0] in printed and "TF-IDF" in printed
