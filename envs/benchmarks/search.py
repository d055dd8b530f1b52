"""Deep research in the layout of BrowseComp-Plus: questions, a fixed corpus under BM25, and an LLM judge."""

import json
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field

from effort_router.core.config import Config
from effort_router.core.config.benchmarks import SearchConfig
from effort_router.core.config.labelling import ToolRule
from effort_router.core.episode import Environment, Outcome
from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.llm.judge import Judge
from effort_router.core.messages import Message, Tool
from effort_router.core.records import Task
from effort_router.core.seeds import digest_of
from effort_router.core.thinking import answer_of
from effort_router.envs.benchmarks.tools import Arguments, Mistake, answer_calls, checked, part_of, schemas_of
from effort_router.envs.data.tables import Named, Table, check_roles
from effort_router.envs.guard import guarded
from effort_router.envs.suite import Suite

if TYPE_CHECKING:
    from effort_router.envs.benchmarks.corpus import Corpus

INSTRUCTIONS = (
    "Answer the question from a collection of documents. Search it, read what looks useful, and search again with "
    "what you learn. A reply without a tool call is final: give one short answer, and the docids that support it."
)


class Search(Arguments):
    """Finds documents by keywords, and shows the docid and the start of each."""

    query: str


class Open(Arguments):
    """Shows one part of a document."""

    docid: str
    part: int = Field(description="1 for the start")


# gpt-oss has browser tools of its own called search and open, so ours have other names.
TOOLBOX: dict[str, type[Arguments]] = {"search_corpus": Search, "open_document": Open}


class Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    query_id: str
    query: str
    answer: str
    group: str | None = None


def load(config: Config) -> Suite:
    from effort_router.envs.benchmarks.corpus import Corpus, Document

    path, settings = config.env.path, config.env.search
    if path is None or settings.corpus is None:
        raise UserError("search needs questions and documents: add env.path=FILE env.search.corpus=FILE")
    check_roles(config.env.columns, [*Question.model_fields, *Document.model_fields])
    table = Table(path, ["query_id", "query", "answer"], _named_for(Question, config))
    questions = _read_questions(table)
    corpus = Corpus(settings.corpus, _named_for(Document, config), settings.k1, settings.b)
    return Suite.of(
        config,
        f"{path.name} over {settings.corpus.name}",
        [Task(key, each.query, each.group) for key, each in questions.items()],
        guarded(lambda task, context: Research(questions[task.id], corpus, settings, context.judge)),
        notes=[
            f"Answers are graded by {(config.judge or config.backbone).model}.",
            *table.notes(Question.model_fields),
        ],
        digest=digest_of([questions, corpus.digest]),
        matching={"search_corpus": ToolRule(match="meaning")},
    )


def _named_for(row: type[BaseModel], config: Config) -> Named:
    return {role: name for role, name in config.env.columns.items() if role in row.model_fields}


def _read_questions(table: Table) -> dict[str, Question]:
    questions: dict[str, Question] = {}
    for place, row in table:
        question = parse(Question, row, f"{table.path}, {place}")
        if questions.setdefault(question.query_id, question) != question:
            raise UserError(f"{table.path}, {place}: another question has the query_id {question.query_id!r}")
    return questions


class Research(Environment):
    def __init__(self, question: Question, corpus: "Corpus", settings: SearchConfig, judge: Judge) -> None:
        self._question = question
        self._corpus = corpus
        self._settings = settings
        self._judge = judge

    async def start(self) -> tuple[list[Message], list[Tool]]:
        messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": self._question.query}]
        return messages, schemas_of(TOOLBOX)

    async def step(self, action: Message) -> Outcome:
        if action.get("tool_calls"):
            return Outcome(await answer_calls(action, self._call, first_only=False))
        if not (response := answer_of(action).strip()):
            return Outcome([], 0.0)
        return Outcome([], float(await self._judge.is_correct(self._question.query, self._question.answer, response)))

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        settings, call = self._settings, checked(TOOLBOX, name, arguments)
        if isinstance(call, Search):
            found = self._corpus.search(call.query, settings.results)
            hits = [{"docid": each.docid, "snippet": each.text[: settings.snippet_characters]} for each in found]
            return json.dumps(hits, ensure_ascii=False)
        assert isinstance(call, Open)
        if (document := self._corpus.open(call.docid)) is None:
            raise Mistake(f"no document has the docid {call.docid!r}")
        return part_of(document.text, call.part, settings.part_characters)
