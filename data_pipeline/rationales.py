"""Phase 3: a short explanation of the level that each training step teaches."""

import re

from effort_router.core.client import ModelClient, Request
from effort_router.core.errors import UserError
from effort_router.core.files import write_jsonl
from effort_router.core.messages import Message, text_of, transcript
from effort_router.core.records import Rationale, Step
from effort_router.core.seeds import seed_of
from effort_router.data_pipeline.labelled import read_labelled, trained_level
from effort_router.envs.experiment import Experiment

MOST_SENTENCES = 5
TEACHER_CHARACTERS = 16_000
TEACHER_INSTRUCTIONS = (
    "An agent is about to take its next step, and trials have shown which reasoning effort suits that step. "
    f"Explain the choice in at most {MOST_SENTENCES} short sentences, as someone who has seen only the conversation: "
    "how much there is to take in from the last message, how much of the task is left, and what makes the coming "
    "step easy or hard. Do not mention the trials, and do not say which action the agent should take."
)


def evidence_rationale(step: Step, level: str) -> str:
    """What the replay showed, for when there is no teacher."""
    names, rates = list(step.evidence), [each.match_rate for each in step.evidence.values()]
    index = names.index(level)
    if rates[index] > 0.5:
        reliably = "always" if rates[index] == 1 else "mostly"
        if index == 0:
            return f"Even {level} is {reliably} right."
        lower = "goes wrong" if max(rates[:index]) <= 0.5 else "sometimes slips"
        if max(rates[:index]) >= rates[index]:
            lower = "costs more here"
        return f"Less effort {lower}, and {level} is {reliably} right."
    if max(rates) <= 0.5:
        return f"No level is reliable, so {level} will do."
    return f"Being right costs more than it gains, so {level} will do."


async def teacher_rationale(teacher: ModelClient, history: list[Message], step: Step, level: str) -> str:
    trials = ", ".join(f"{name} {each.matches} of {each.samples}" for name, each in step.evidence.items())
    prompt = f"{transcript(history)[-TEACHER_CHARACTERS:]}\n\n---\nRight in trials: {trials}.\nChosen effort: {level}."
    messages = [{"role": "system", "content": TEACHER_INSTRUCTIONS}, {"role": "user", "content": prompt}]
    reply = await teacher.complete(Request(messages, seed_of("teacher", step.task_id, step.at)))
    text = " ".join(text_of(reply.message).split())
    if reply.truncated or not text:
        raise UserError(f"the teacher finished no rationale for task {step.task_id}; raise teacher.max_output_tokens")
    return " ".join(re.split(r"(?<=[.!?]) ", text)[:MOST_SENTENCES])


def write_rationales(experiment: Experiment) -> None:
    config = experiment.config
    if config.router.rationale == "none":
        write_jsonl(experiment.dir.rationales, [])
        return
    labelled = read_labelled(experiment)
    teacher = experiment.connect(config.teacher) if config.teacher else None

    async def explain(item: tuple[list[Message], Step, str]) -> Rationale:
        messages, step, level = item
        if teacher is None:
            return Rationale(step.task_id, step.at, level, evidence_rationale(step, level), "evidence")
        text = await teacher_rationale(teacher, messages[: step.at], step, level)
        return Rationale(step.task_id, step.at, level, text, "teacher")

    items = [
        (episode.messages, step, level)
        for episode in labelled.episodes["train"]
        for step in episode.steps
        if (level := trained_level(step, labelled.objective, config.objective.target))
    ]
    write_jsonl(experiment.dir.rationales, experiment.map(explain, items, "Phase 3: rationales"))
