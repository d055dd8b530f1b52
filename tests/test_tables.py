"""Tables of questions: their formats, their columns and their options."""

import gzip
import lzma
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from conftest import write_lines

from effort_router.core.errors import UserError
from effort_router.envs.data.questions import ASK_FOR_LETTER, read_questions

HEADER, ROW = ["question", "A", "B", "C", "answer"], ["Half of 5?", 2, 2.5, 0, "B"]
PROMPT = f"Half of 5?\n\nA) 2\nB) 2.5\nC) 0\n\n{ASK_FOR_LETTER}"


def read(path, grading="auto", **named):
    questions = read_questions(path, grading, named)
    return [(task.prompt, questions.keys[task.id].answer) for task in questions.tasks]


def text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def write_workbook(path, sheets, merged=""):
    """The least that a spreadsheet program accepts as .xlsx."""

    def cell(value):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if isinstance(value, str) else f"<c><v>{value}</v></c>"

    def relationships(kind, targets):
        kind = f"http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}"
        listed = "".join(f'<Relationship Id="{key}" Type="{kind}" Target="{x}"/>' for key, x in targets.items())
        return f"<Relationships>{listed}</Relationships>"

    with zipfile.ZipFile(path, "w") as book:
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr("_rels/.rels", relationships("officeDocument", {"book": "xl/workbook.xml"}))
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="r"><sheets>{listed}</sheets></workbook>')
        book.writestr(
            "xl/_rels/workbook.xml.rels", relationships("worksheet", {x: f"worksheets/{x}.xml" for x in sheets})
        )
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData>{merged}</worksheet>")


WRITERS = {
    "q.tsv": lambda path: path.write_bytes(text([HEADER, ROW], "\t")),
    "q.csv.gz": lambda path: path.write_bytes(gzip.compress(text([HEADER, ROW]))),
    "q.tsv.xz": lambda path: path.write_bytes(lzma.compress(text([HEADER, ROW], "\t"))),
    "q.parquet": lambda path: pyarrow.parquet.write_table(pyarrow.table([[x] for x in ROW], HEADER), path),
    "q.xlsx": lambda path: write_workbook(path, {"Cover": [["Read me"]], "Quiz": [["Title"], HEADER, [], ROW]}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_question(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert read(tmp_path / name) == [(PROMPT, "B")]


@pytest.mark.parametrize("name", ["q.xlsx", "q.parquet", "q.csv.gz"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match=f"cannot (read|unpack) .*{name}"):
        read(path)


@pytest.mark.parametrize(
    "columns",
    [
        {"Option A": 2, "Option B": 2.5, "Option C": 0, "answer": "(b)"},
        {"choice_1": 2, "choice_2": 2.5, "choice_3": 0, "answer": 2.5},
        {"choices": ["2", "2.5", "0"], "answer": "B) 2.5"},
        {"choices": {"text": ["2", "2.5", "0"], "label": list("ABC")}, "answer": "B"},
        {"options": {"A": 2, "B": 2.5, "C": 0}, "answer": "B"},
        {"options": "['A. 2', 'B. 2.5', 'C. 0']", "answer": "B"},
        {"options": "A) 2, B) 2.5, C) 0", "answer": "B"},
    ],
)
def test_options_are_found_in_their_usual_layouts(tmp_path, columns):
    assert read(write_lines(tmp_path / "q.jsonl", [{"question": "Half of 5?"} | columns])) == [(PROMPT, "B")]


@pytest.mark.parametrize(
    ("answers", "outcome"),
    [([0, 1], "AB"), ([1, 3], "AC"), ([1, 2], "from 0 or from 1"), (["A", "D"], "line 2: the answer 'D' names no")],
)
def test_one_reading_of_the_answers_must_fit_the_whole_table(tmp_path, answers, outcome):
    rows = [{"question": f"Which, {answer}?", "choices": ["x1", "x2", "x3"], "answer": answer} for answer in answers]
    path = write_lines(tmp_path / "q.jsonl", rows)
    if outcome.isupper():
        assert "".join(letter for _, letter in read(path)) == outcome
    else:
        with pytest.raises(UserError, match=outcome):
            read(path)


def test_context_is_sent_and_tells_questions_apart(tmp_path):
    rows = [{"question": "Who?", "Passage": f"{name} did it.", "answer": name} for name in ("Ann", "Bo")]
    assert read(write_lines(tmp_path / "q.jsonl", rows)) == [
        ("Ann did it.\n\nWho?", "Ann"),
        ("Bo did it.\n\nWho?", "Bo"),
    ]


def test_every_sheet_is_read_and_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    sheets = {x: [["context", "question", "answer"], [x, "Who?", 1], ["", "When?", 2]] for x in ("One", "Two")}
    write_workbook(tmp_path / "q.xlsx", sheets, '<mergeCells><mergeCell ref="A2:A3"/></mergeCells>')
    assert read(tmp_path / "q.xlsx")[2:] == [("Two\n\nWho?", "1"), ("Two\n\nWhen?", "2")]


def test_columns_can_be_named_and_the_error_shows_how(tmp_path):
    (path := tmp_path / "q.csv").write_bytes(
        text([["Quiz"], ["Stem", "First", "Second", "Third", "Key", "Answer", "Author"], [*ROW, "Halve it", "me"]])
    )
    with pytest.raises(UserError, match=r'are: Stem, First.* add env.columns.question="NAME"'):
        read(path)
    named = {"question": "stem", "answer": "Key", "options": ["First", "Second", "Third"]}
    assert read(path, **named) == [(PROMPT, "B")]
    assert "not used: 'Answer', 'Author'." in read_questions(path, "auto", named).notes[0]
    for wrong, message in (("context", "no column 'Typo'"), ("questoin", "unknown key env.columns.questoin")):
        with pytest.raises(UserError, match=message):
            read(path, **named | {wrong: "Typo"})


def test_columns_that_only_look_like_options_can_be_left_out(tmp_path):
    path = write_lines(tmp_path / "q.jsonl", [{"question": "6 times 7?", "a": 6, "b": 7, "answer": 42}])
    with pytest.raises(UserError, match=r"env.columns.options=null"):
        read(path)
    assert read(path, options=None) == [("6 times 7?", "42")]


@pytest.mark.parametrize(("rows", "message"), [([], "no questions"), ([["1+1?", 2], ["Total", 2]], "line 3: .*total")])
def test_a_table_with_no_questions_or_with_a_total_is_refused(tmp_path, rows, message):
    (tmp_path / "q.csv").write_bytes(text([["question", "answer"], *rows]))
    with pytest.raises(UserError, match=message):
        read(tmp_path / "q.csv")


def test_questions_are_read_as_spreadsheets_save_them(tmp_path):
    rows = [{"question": "One; two?", "answer": 3}, {"question": "Sure?", "answer": True}]
    clean = read(write_lines(tmp_path / "q.jsonl", rows))
    (tmp_path / "q.csv").write_text(
        '\ufeffQuiz\nQUESTION;Answer\n"One; two?";3\n;\nSure?;true\nSure?;true\n', newline="\r\n"
    )
    assert read(tmp_path / "q.csv") == clean == [("One; two?", "3"), ("Sure?", "true")]
    with pytest.raises(UserError, match=r"line 5: env.grading is numeric"):
        read(tmp_path / "q.csv", "numeric")
    with pytest.raises(UserError, match="line 3: the same question, with another answer, is on line 1"):
        read(write_lines(tmp_path / "q.jsonl", [*rows, rows[0] | {"answer": 4}]))
