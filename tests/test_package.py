import re
import shutil
import subprocess
import sys
import zipfile

from conftest import ROOT

from effort_router.core.config.base import Section

FOLDERS = ["core", "envs", "routers", "experiment", "data_pipeline", "training", "eval", "serving", "cli", "configs"]


def test_a_folder_imports_only_from_those_above_it():
    for index, folder in enumerate(FOLDERS):
        for path in (ROOT / folder).rglob("*.py"):
            imported = re.findall(r"^\s*(?:from|import) effort_router\.(\w+)", path.read_text(), re.MULTILINE)
            assert set(imported) <= set(FOLDERS[: index + 1]), path
            assert (folder, "training") not in [("eval", each) for each in imported], path


def test_the_wheel_holds_every_file_under_one_name(tmp_path):
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(FOLDERS)
    for name in FOLDERS:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    files = {f"effort_router/{path.relative_to(tmp_path)}" for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True)
    [wheel] = tmp_path.glob("dist/*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == files


def sections(kind):
    return [each for child in kind.__subclasses__() for each in (child, *sections(child))]


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert [key for x in sections(Section) for key in x.model_fields if not re.search(rf"[`.]{key}[`.]", manual)] == []


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = [
        (page.name, file, anchor)
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
        if not (target := page.parent / (file or page.name)).exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
