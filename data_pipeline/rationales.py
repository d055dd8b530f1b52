"""Phase 3: a short explanation of the level that each training step teaches."""

import re
from itertools import accumulate

from effort_router.core.errors import Crash
from effort_router.core.files import write_jsonl
from effort_router.core.llm.client import ModelClient, Request
from effort_router.core.messages import transcript
from effort_router.core.records import Rationale, Step, Trajectory
from effort_router.core.seeds import seed_of
from effort_router.core.thinking import answer_of
from effort_router.data_pipeline.failures import Failures
from effort_router.data_pipeline.labelled import read_labelled
from effort_router.data_pipeline.leaks import leaks
from effort_router.experiment.experiment import Experiment
from effort_router.routers.learned.targets import TARGETS

MOST_SENTENCES = 5
MOST_WORDS = 110
TRIES = 3
RELIABLE = 0.9
TEACHER_CHARACTERS = 16_000
TEACHER_INSTRUCTIONS = (
    "An agent is about to take its next step, and trials have shown which reasoning effort suits that step. "
    f"Explain the choice in at most {MOST_SENTENCES} short sentences, as someone who has seen only the conversation: "
    "how much there is to take in from the last message, how much of the task is left, and what makes the coming "
    "step easy or hard. Do not mention the trials, and do not say which action the agent should take."
)
AGAIN = "Write it again, shorter, and without naming any tool or working out any answer."


def evidence_rationale(step: Step, level: str) -> str:
    """What the replay showed, for when there is no teacher."""
    names, rates = list(step.evidence), [each.match_rate for each in step.evidence.values()]
    index = names.index(level)
    if rates[index] > 0.5:
        verdict = "reliable" if rates[index] >= RELIABLE else "mostly right"
        if index == 0:
            return f"Even {level} is {verdict}."
        lower = "goes wrong" if max(rates[:index]) <= 0.5 else "sometimes slips"
        if max(rates[:index]) >= rates[index]:
            lower = "costs more here"
        return f"Less effort {lower}, and {level} is {verdict}."
    if max(rates) <= 0.5:
        return f"No level is reliable, so {level} will do."
    return f"Being right costs more than it gains, so {level} will do."


def shortened(text: str) -> str:
    """As many whole sentences as the limits allow."""
    sentences = re.split(r"(?<=[.!?]) |(?<=[\u3002\uff01\uff1f]) ?", " ".join(text.split()))
    words = accumulate(len(sentence.split()) for sentence in sentences[:MOST_SENTENCES])
    return " ".join(sentences[: sum(count <= MOST_WORDS for count in words)]).strip()


async def teacher_rationale(teacher: ModelClient, trajectory: Trajectory, step: Step, level: str) -> str:
    """The teacher never sees the reference action, but can guess it. Raises `Crash` if no try is fit to train on."""
    history, actions = trajectory.history(step.at), trajectory.messages[step.at : step.at + 1]
    rates = ", ".join(f"{name} {each.match_rate:.0%}" for name, each in step.evidence.items())
    prompt = f"{transcript(history)[-TEACHER_CHARACTERS:]}\n\n---\nRight in trials: {rates}.\nChosen effort: {level}."
    asked = [{"role": "system", "content": TEACHER_INSTRUCTIONS}, {"role": "user", "content": prompt}]
    for attempt in range(TRIES):
        reply = await teacher.complete(Request(asked, seed_of("teacher", step.task_id, step.at, attempt)))
        if reply.truncated:
            raise Crash("the teacher hit its max_output_tokens")
        text = shortened(answer_of(reply.message))
        if text and not any(leaks(text, action, history) for action in actions):
            return text
        asked = [*asked, {"role": "assistant", "content": answer_of(reply.message)}, {"role": "user", "content": AGAIN}]
    raise Crash(f"all {TRIES} of the teacher's tries were empty, too long or gave the action away")


def write_rationales(experiment: Experiment) -> None:
    config = experiment.config
    if not config.router.rationale.is_written:
        write_jsonl(experiment.dir.rationales, [])
        return
    labelled = read_labelled(experiment)
    teacher = experiment.models.connect(config.teacher) if config.teacher else None
    failures = Failures("teacher rationales", config.most_lost)

    async def explain(item: tuple[Step, str]) -> Rationale:
        step, level = item
        if teacher:
            try:
                text = await teacher_rationale(teacher, experiment.labelled[step.task_id][0], step, level)
            except Crash as crash:
                failures.count(str(crash))
            else:
                failures.count(None)
                return Rationale(step.task_id, step.at, level, text, "teacher")
        return Rationale(step.task_id, step.at, level, evidence_rationale(step, level), "evidence")

    items = [
        (step, level)
        for episode in labelled.episodes["train"]
        for step in episode.steps
        if (level := TARGETS[config.objective.target].taught_level(step, labelled.objective))
    ]
    rationales = experiment.map(explain, items, "Phase 3: rationales")
    failures.report("Theirs are written from the replay evidence.")
    write_jsonl(experiment.dir.rationales, rationales)
