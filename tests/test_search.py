import asyncio
import json
import sys
from types import SimpleNamespace

import pytest
from conftest import cli, read_lines, write_lines
from scripted import call, context, play, say, scripted

from effort_router.core.config.recipes import load_config
from effort_router.core.errors import Crash, TooLong, UserError
from effort_router.envs.loading import load_suite

pytest.importorskip("bm25s")

ISLANDS = ["Amber", "Basalt", "Cinder", "Dune", "Ember", "Flint", "Garnet", "Heath", "Iris", "Jasper", "Kelp", "Loam"]
FILLER = "Gulls nest on the rocks. " * 4
DOCUMENTS = [
    {"docid": 100 + n, "url": "", "text": f"The lighthouse of {name} Island. {FILLER}It was first lit in {1800 + n}."}
    for n, name in enumerate(ISLANDS)
]
QUESTIONS = [
    {"query_id": n, "query": f"When did a lamp first shine on {name}", "answer": 1800 + n, "gold_docs": ["SECRET"]}
    for n, name in enumerate(ISLANDS)
]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    return [
        f"env.path={write_lines(tmp_path / 'questions.jsonl', QUESTIONS)}",
        f"env.search.corpus={write_lines(tmp_path / 'corpus.jsonl', DOCUMENTS)}",
        "env.search.snippet_characters=40",
    ]


def suite_of(*overrides):
    return load_suite(load_config("search", ["budget_usd=1", *overrides]))


def replies(suite, *actions):
    return [each.messages[0]["content"] for each in asyncio.run(play(suite, "0", actions, context()))[1]]


def researcher(body):
    """Each level words its query differently. Low guesses where it should open the document."""
    messages, effort = body["messages"], body["reasoning_effort"]
    if len(messages) == 2:
        return call("search_corpus", query=f"{messages[1]['content'].split()[-1]} lighthouses {effort}")
    if len(messages) == 4 and effort != "low":
        return call("open_document", docid=json.loads(messages[-1]["content"])[0]["docid"], part=1)
    return say(messages[-1]["content"][-5:] if len(messages) == 6 else "1066")


def judge(body):
    texts = json.loads(body["messages"][-1]["content"])
    agree = texts["expected"] in texts["response"] if "expected" in texts else "lighthouses" in texts["second"]
    return say("YES" if agree else "NO")


def test_collect_and_label(files, tmp_path):
    run = tmp_path / "run"
    with scripted(backbone=researcher, judge=judge) as (models, seen):
        for stage in ("collect", "label"):
            cli(stage, "search", *files, *models, f"run_dir={run}")
    fixed = {(episode["router"], episode["success"]) for episode in read_lines(run / "fixed_episodes.jsonl")}
    assert fixed == {("low", 0), ("medium", 1), ("high", 1)}
    steps = read_lines(run / "steps.jsonl")
    assert len(steps) == 3 * 10
    assert {(step["at"], step["label"]) for step in steps} == {(2, "low"), (4, "medium"), (6, "low")}
    assert "SECRET" not in json.dumps(seen)
    assert not any("180" in json.dumps(body["messages"][:4]) for body in seen["backbone"])


def test_search_ranks_stems_and_finds_nothing_for_unknown_words(files):
    queries = ["FLINT lighthouses", "1803", "zeppelin", "the", "", "\ud83d"]
    found = replies(suite_of(*files), *(call("search_corpus", query=query) for query in queries))
    docids = [[hit["docid"] for hit in json.loads(each)] for each in found]
    assert docids == [["105", "100", "101", "102", "103"], ["103"], [], [], [], []]
    assert json.loads(found[1])[0]["snippet"] == DOCUMENTS[3]["text"][:40]


def test_a_long_document_is_read_in_parts_and_mistakes_are_explained(files):
    opens = [call("open_document", docid=100, part=part) for part in (1, 2, 3)]
    wrong = [call("open_document", docid="7", part=1), call("search_corpus"), call("browse")]
    text = DOCUMENTS[0]["text"]
    assert replies(suite_of(*files, "env.search.part_characters=100"), *opens, *wrong) == [
        f"{text[:100]}\n[part 1 of 2]",
        f"{text[100:]}\n[part 2 of 2]",
        "Error: part must be from 1 to 2",
        "Error: no document has the docid '7'",
        "Error: query is missing",
        "Error: there is no tool browse; the tools are search_corpus, open_document",
    ]


def test_a_prompt_too_long_for_the_judge_is_not_the_agent_s_failure(files):
    async def is_correct(*texts):
        raise TooLong("context length")

    with pytest.raises(Crash) as caught:
        asyncio.run(play(suite_of(*files), "0", [say("1800")], context(judge=SimpleNamespace(is_correct=is_correct))))
    assert caught.type is Crash


def test_half_an_emoji_does_no_harm(files, tmp_path):
    write_lines(tmp_path / "corpus.jsonl", [{"docid": "a", "text": "Gulls \ud83d"}])
    found = replies(suite_of(*files), *(call("open_document", docid=docid, part=1) for docid in ("a", "\ud83d")))
    assert found == ["Gulls ?", "Error: no document has the docid '\\ud83d'"]


def test_the_index_is_built_once_for_each_content(files, tmp_path, monkeypatch):
    import bm25s
    import pandas

    first = suite_of(*files)
    pandas.DataFrame(DOCUMENTS[3:]).to_parquet(tmp_path / "corpus.parquet")
    other = [*files, f"env.search.corpus={tmp_path / 'corpus.parquet'}"]
    assert suite_of(*other).digest != first.digest
    monkeypatch.delattr(bm25s.BM25, "index")
    assert suite_of(*files).digest == first.digest
    [found] = replies(suite_of(*other), call("search_corpus", query="Amber Dune"))
    assert [hit["docid"] for hit in json.loads(found)] == ["103"]


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("corpus.jsonl", DOCUMENTS[:2] * 2, "line 3: an earlier document also has the docid '100'"),
        ("corpus.jsonl", [{"id": 1, "text": "x"}], "line 1: docid is missing"),
        ("corpus.jsonl", [{"docid": 1, "text": ""}], "holds no words"),
        ("corpus.jsonl", [{"docid": 1, "contents": "x"}], 'add env.columns.text="NAME"'),
        ("questions.jsonl", [QUESTIONS[0], QUESTIONS[1] | {"query_id": 0}], "line 2: another question has"),
        ("questions.jsonl", [{"query_id": 1, "query": "Why?"}], "line 1: answer is missing"),
    ],
)
def test_bad_files_are_refused(files, tmp_path, name, rows, message):
    write_lines(tmp_path / name, rows)
    with pytest.raises(UserError, match=message):
        suite_of(*files)


def test_a_missing_extra_is_named(files, monkeypatch):
    monkeypatch.delitem(sys.modules, "effort_router.envs.benchmarks.corpus", raising=False)
    monkeypatch.setitem(sys.modules, "bm25s", None)
    with pytest.raises(UserError, match=r"bm25s is not installed.*\[search\]"):
        suite_of(*files)
