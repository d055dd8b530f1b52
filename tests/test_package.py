import re
import shutil
import subprocess
import sys
import zipfile

from conftest import ROOT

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


def test_the_numerical_libraries_are_configured_before_they_load():
    program = "import sys, effort_router.cli.main, effort_router.routers; print({'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_freezing_the_libraries_keeps_no_earlier_garbage_and_no_later_trainer():
    program = """
import gc, weakref
from effort_router.core.heap import import_for_good

class Model:
    def __init__(self):
        self.cycle = self

references = [weakref.ref(Model())]
import_for_good("csv")
trainer = Model()
references.append(weakref.ref(trainer))
import_for_good("csv")
del trainer
gc.collect()
assert [each() for each in references] == [None, None]
assert gc.isenabled() and gc.get_freeze_count() > 0
"""
    subprocess.run([sys.executable, "-c", program], check=True)
