"""BM25 over a corpus. The index is built once, then read from disk by every run and process."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path
from pydantic import BaseModel, ConfigDict

from effort_router.core.errors import UserError, installed
from effort_router.core.files import parse, replacing
from effort_router.core.progress import note
from effort_router.core.seeds import digest_of, file_digest
from effort_router.envs.data.tables import Named, Table

with installed('in the clone, run `pip install ".[search]"`'):
    import bm25s
    import Stemmer

FORMAT = 1
TEXTS = "texts.sqlite"


class Document(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    docid: str
    text: str = ""


class Corpus:
    def __init__(self, path: Path, named: Named, k1: float, b: float) -> None:
        self.digest = digest_of([FORMAT, file_digest(path), k1, b, *sorted(named.items())])
        folder = cached_assets_path("effort-router", "bm25", self.digest[:32])
        self._index = folder / "index"
        with FileLock(folder / ".lock"):
            if not self._index.exists():
                note(f"Indexing {path} into {folder}.")
                with replacing(self._index) as partial:
                    _build(Table(path, list(Document.model_fields), named), partial, k1, b)
        self._bm25 = bm25s.BM25.load(self._index, mmap=True, show_progress=False)

    def search(self, query: str, most: int) -> list[Document]:
        """The best documents that share a word with the query. Ties go to the earlier one, so that runs repeat."""
        [words] = _tokenize([query], return_ids=False)
        scores = self._bm25.get_scores_from_ids(self._bm25.get_tokens_ids(words))
        best = [int(row) for row in np.argsort(-scores, kind="stable")[:most] if scores[row] > 0]
        return [document for row in best if (document := self._find("row", row))]

    def open(self, docid: str) -> Document | None:
        return self._find("docid", docid.encode(errors="replace").decode())  # SQLite refuses half an emoji

    def _find(self, column: str, value: str | int) -> Document | None:
        with closing(sqlite3.connect(self._index / TEXTS)) as texts:
            found = texts.execute(f"SELECT docid, text FROM documents WHERE {column} = ?", (value,)).fetchone()
        return Document(docid=found[0], text=found[1]) if found else None


def _tokenize(texts: Any, return_ids: bool) -> Any:
    """Unlike bm25s's default, words of one character count: a question can turn on a digit."""
    stemmer = Stemmer.Stemmer("porter")
    return bm25s.tokenize(texts, token_pattern=r"\w+", stemmer=stemmer, return_ids=return_ids, show_progress=False)


def _build(table: Table, folder: Path, k1: float, b: float) -> None:
    folder.mkdir(mode=0o700)
    with closing(sqlite3.connect(folder / TEXTS)) as texts:
        texts.execute("CREATE TABLE documents (row INTEGER PRIMARY KEY, docid TEXT UNIQUE, text TEXT)")
        for row, (place, values) in enumerate(table):
            where = f"{table.path}, {place}"
            document = parse(Document, values, where)
            try:
                texts.execute("INSERT INTO documents VALUES (?, ?, ?)", (row, document.docid, document.text))
            except sqlite3.IntegrityError:
                raise UserError(f"{where}: an earlier document also has the docid {document.docid!r}") from None
        texts.commit()
        tokens = _tokenize((text for [text] in texts.execute("SELECT text FROM documents ORDER BY row")), True)
    if not tokens.vocab:
        raise UserError(f"{table.path} holds no words to search; each document needs a docid and a text")
    for line in table.notes(Document.model_fields):
        note(line)
    bm25 = bm25s.BM25(k1=k1, b=b)
    bm25.index(tokens, create_empty_token=False, show_progress=False)
    bm25.save(folder, show_progress=False)
