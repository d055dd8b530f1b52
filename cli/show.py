"""Results in the terminal."""

from effort_router.cli.screen import draw, say
from effort_router.core.files import read_json
from effort_router.eval.report.summary import findings, heading, headline_tables
from effort_router.eval.report.verdict import advice, commands, points_table, previous_table, today
from effort_router.eval.results import Results
from effort_router.experiment.experiment import Experiment


def show_results(experiment: Experiment) -> None:
    results = read_json(experiment.dir.results, Results)
    say("", heading(results), "", style="bold")
    say(today(results), "")
    if points := points_table(results):
        draw(points)
    if previous := previous_table(results):
        draw(previous)
    say(*advice(results))
    for purpose, command in commands(results).items():
        say("", f"{purpose}:", f"  {command}")
    say("", *results.notes, "")
    say("For researchers", "", style="bold")
    for table in headline_tables(results):
        draw(table)
    say(*findings(results), "")
    if results.deployment.checkpoint:
        say(f"Router: {experiment.dir.router}")
    say(f"Report: {experiment.dir.report}")
