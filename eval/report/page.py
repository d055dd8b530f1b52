"""Writing the results: `results.json`, `report.html`, which needs no other file, and `tables/`."""

from effort_router.core.files import replacing, write_json, write_text
from effort_router.core.ledger import dollars
from effort_router.core.text import escaped, markdown
from effort_router.eval.report import plots
from effort_router.eval.report.export import as_csv
from effort_router.eval.report.formats import router_name
from effort_router.eval.report.summary import findings, heading
from effort_router.eval.report.tables import all_tables
from effort_router.eval.report.templates import render
from effort_router.eval.report.verdict import advice, commands, today, verdict
from effort_router.eval.results import Results
from effort_router.experiment.run_dir import RunDir


def write_report(run: RunDir, results: Results) -> None:
    write_json(run.results, results)
    write_text(run.report, render_report(results))
    tables = all_tables(results)
    with replacing(run.path / "tables") as folder:
        folder.mkdir()
        for name, table in tables.items():
            (folder / f"{name}.csv").write_text(as_csv(table), encoding="utf-8-sig")
        opening = [
            f"## {escaped(heading(results))}",
            *map(escaped, verdict(results) + findings(results) + results.notes),
        ]
        (folder / "all.md").write_text("\n\n".join([*opening, *map(markdown, tables.values())]), encoding="utf-8")


def render_report(results: Results) -> str:
    return render(
        "report/report.html",
        heading=heading(results),
        results=results,
        today=today(results),
        advice=advice(results),
        commands=commands(results),
        findings=findings(results),
        tables=all_tables(results),
        plots=plots,
        dollars=dollars,
        router_name=router_name,
    )
