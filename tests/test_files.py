"""Files, names and errors: bad input gets one clear line, and nothing of it reaches the terminal or the Hub."""

import bz2
import errno
import gzip
import json
import lzma
import os
import zipfile

import huggingface_hub
import pytest
from backports import zstd
from conftest import cli

from effort_router.core.errors import UserError, exit_on_user_error
from effort_router.core.files import json_lines, read_text, replacing
from effort_router.core.hub_ids import is_hub_id
from effort_router.core.progress import note, show


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("GZ", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_a_compressed_file_reads_as_the_plain_one_and_a_cut_one_is_refused(tmp_path, suffix, library):
    path, packed = tmp_path / f"a [1].csv.{suffix}", library.compress("\ufeffné\r\n".encode()) + library.compress(b"2")
    path.write_bytes(packed)
    assert read_text(path) == "né\n2"
    path.write_bytes(packed[:14])
    with pytest.raises(UserError, match="cannot unpack"):
        read_text(path)


def test_an_archive_of_several_files_is_not_read_in_part(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "logs.zip", "w") as archive:
        archive.writestr("a.jsonl", "{}")
    assert read_text(path) == "{}"
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.jsonl", "{}")
    with pytest.raises(UserError, match="exactly one file"):
        read_text(path)


@pytest.mark.parametrize("depth", [101, 300, 100_000])
def test_deep_json_is_refused_by_line_and_wide_json_is_not(tmp_path, depth):
    deep = '{"a":' * depth + "1" + "}" * depth
    (path := tmp_path / "deep.jsonl").write_text(json.dumps({"wide": [{}] * 500, "text": "[" * 500}) + "\n" + deep)
    lines = json_lines(path)
    assert next(lines)[0] == 1
    with pytest.raises(UserError, match="line 2: it is nested too deeply"):
        next(lines)


@pytest.mark.parametrize(
    "failure",
    [OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), Exception("I/O error: No space left on device (os error 28)")],
)
def test_a_full_disk_gets_one_line_and_leaves_the_earlier_file(tmp_path, capsys, failure):
    (path := tmp_path / "steps.jsonl").write_text("earlier")
    with pytest.raises(SystemExit), exit_on_user_error(), replacing(path) as partial:
        partial.write_text("half")
        raise failure
    [line] = capsys.readouterr().err.splitlines()
    assert "the disk is full" in line and "Free some space" in line
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_escape_codes_are_written_out_on_every_path(capsys):
    text = "a\x1b]0;title\x07 \x9b2J\r\u202eé\tb\nc"
    show(text)
    note(text)
    with pytest.raises(SystemExit), exit_on_user_error():
        raise UserError(text)
    out, err = capsys.readouterr()
    assert out == "a\\x1b]0;title\\x07 \\x9b2J\\r\\u202eé\tb\nc\n"
    assert err.count("\\x1b]0;title") == 2 and not set("\x1b\x07\x9b\r\u202e") & set(err)


def test_what_looks_like_a_path_is_no_hub_id(tmp_path, monkeypatch):
    for folder in ("acme/pilot", "here/customers/north", "here/runs/logs-bank", "here/models/Qwen3-1.7B"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "here/runs/logs-bank/run.json").touch()
    monkeypatch.chdir(tmp_path / "here")
    paths = "rnus/x run/x Data/bank out2/x acme/pilot customers/x custmers/north logs-bank/router x/sft x/a.jsonl.gz x"
    assert not list(filter(is_hub_id, paths.split()))
    ids = "Qwen/Qwen3-1.7B me/router Salesforce/APIGen-MT-5k databricks/x meta-llama/Llama-3.2-1B acme/other"
    assert all(map(is_hub_id, ids.split()))


@pytest.mark.parametrize(
    "command",
    [
        "route runs/logs-agent asks.jsonl",
        "run demo router.base=models/small",
        "import logs/agent --out out.jsonl",
        "run logs env.path=./bank/january backbone.model=gpt-6-luna budget_usd=1",
    ],
)
def test_a_misplaced_path_is_not_sent_to_the_hub(tmp_path, monkeypatch, command):
    asked = []
    for name in ("hf_hub_download", "snapshot_download"):
        monkeypatch.setattr(huggingface_hub, name, lambda *given, **_: asked.append(given))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "asks.jsonl").write_text('{"messages": [{"role": "user", "content": "Hi"}]}')
    error = cli(*command.split(), code=1).stderr
    assert not asked and any(name in error for name in ("logs-agent", "models/small", "logs/agent", "bank/january"))
