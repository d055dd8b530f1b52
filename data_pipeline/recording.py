"""The `questions` recipe's spend: every question at every level, graded and written as recorded runs."""

from collections.abc import Sequence

from effort_router.core.files import write_jsonl
from effort_router.core.progress import note
from effort_router.core.records import Episode, Task, Trajectory
from effort_router.core.thinking import answer_of
from effort_router.data_pipeline.failures import Failures
from effort_router.data_pipeline.preflight.pilot import Pilot, Row, play_levels, row_of
from effort_router.data_pipeline.purchase import Purchase
from effort_router.envs.data.questions import QuestionSuite
from effort_router.envs.data.recorded import RecordedRun
from effort_router.experiment.experiment import Experiment

EXAMPLES = 3
EXAMPLE_CHARACTERS = 100


def record_questions(experiment: Experiment) -> None:
    config, suite = experiment.config, experiment.suite
    assert isinstance(suite, QuestionSuite)
    purchase, failures = Purchase(experiment), Failures("answers", config.most_lost)
    played: dict[str, list[Episode]] = {}
    responses: dict[tuple[str, str], str] = {}
    rows: dict[str, Row | None] = {}
    shown = {task.id for task in experiment.splits["train"][:EXAMPLES]}

    async def ask(task: Task) -> Row | None:
        if task.id not in played:
            results = await play_levels(experiment, failures, task)
            played[task.id], rows[task.id] = [episode for episode, _ in results], row_of(results)
            answers = [(episode, _answer_in(trajectory)) for episode, trajectory in results]
            responses.update({(task.id, episode.router): answer for episode, answer in answers})
            if task.id in shown:
                _show(task, suite.answers[task.id], answers)
        return rows[task.id]

    def ask_all(tasks: Sequence[Task], title: str | None) -> None:
        experiment.map(ask, tasks, title)

    pilot = Pilot(purchase)
    pilot.run(experiment.splits["train"], ask)
    failures.check()
    pilot.judge("questions", lambda _: pilot.item_usd)
    bought = purchase.buy(lambda _: pilot.item_usd, ask_all, lambda task: task.id in played)
    failures.report()

    answered = [task for task in bought if rows[task.id]]
    runs = [_run(task, each, responses[task.id, each.router]) for task in answered for each in played[task.id]]
    write_jsonl(experiment.dir.recorded_runs, runs)
    cut = sum(episode.ending == "truncated" for task in answered for episode in played[task.id])
    notes = [f"{cut:,} of {len(runs):,} answers hit backbone.max_output_tokens, and count as failures."] if cut else []
    purchase.keep({task.id for task in answered}, "questions", notes)


def _answer_in(trajectory: Trajectory) -> str:
    """Empty where the reply was cut off or lost."""
    return answer_of(trajectory.messages[-1]) if trajectory.steps else ""


def _run(task: Task, episode: Episode, response: str) -> RecordedRun:
    usage = episode.ledger.backbone
    return RecordedRun(
        task_id=task.id,
        prompt=task.prompt,
        group=task.group,
        level=episode.router,
        success=episode.success == 1,
        input_tokens=_whole(usage.prefill_tokens),  # a task's first call is billed with nothing cached
        output_tokens=_whole(usage.decode_tokens),
        reasoning_tokens=_whole(usage.reasoning_tokens),
        cost=usage.usd,
        response=response,
    )


def _whole(tokens: float | None) -> int | None:
    return None if tokens is None else round(tokens)


def _show(task: Task, expected: str, answers: list[tuple[Episode, str]]) -> None:
    """So that a wrong column or grading shows early. `repr` keeps control characters off the terminal."""
    question = " ".join(task.prompt.split())[:EXAMPLE_CHARACTERS]
    lines = [f"Question {question!r}, expecting {expected[:EXAMPLE_CHARACTERS]!r}"]
    for episode, text in answers:
        ending = " ".join(text.split())[-EXAMPLE_CHARACTERS:]
        verdict = (
            f"{'right' if episode.success else 'wrong'}, ends {ending!r}"
            if episode.ending == "finished"
            else episode.ending
        )
        lines.append(f"  {episode.router}: {verdict}")
    note("\n".join(lines))
