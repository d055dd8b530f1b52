"""A transformers model in this process as the baselines' writer. Prompts that wait together share a batch."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from time import perf_counter

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer, LogitsProcessor, PreTrainedModel, logging

from effort_router.core.config.evaluation import WriterConfig
from effort_router.core.ledger import Counts, Usage
from effort_router.core.llm.prices import router_price
from effort_router.core.seeds import seed_of
from effort_router.routers.baselines.writer import Prompt, Text
from effort_router.routers.engine.hardware import has_native_bfloat16
from effort_router.routers.learned.encoder import Encoder, Ids, common_prefix

PLACE = "<<prompt>>"


@dataclass
class Job:
    """One prompt. It writes up to `tokens` tokens, or with `options` gives those tokens' probabilities."""

    ids: Ids
    tokens: int = 0
    seed: int = 0
    options: Ids = ()
    written: list[int] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)


class _Sampler(LogitsProcessor):
    """Draws each job's token from its own seed, so that its company in a batch changes nothing."""

    def __init__(self, jobs: Sequence[Job], end: int, temperature: float) -> None:
        self._jobs, self._end, self._temperature = jobs, end, temperature
        self._generators = [torch.Generator().manual_seed(job.seed) for job in jobs]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        forced = torch.full_like(scores, -torch.inf)
        for row, (job, logits) in enumerate(zip(self._jobs, scores.cpu(), strict=True)):
            token = self._end
            if job.options and not job.chances:
                job.chances = logits[list(job.options)].softmax(0).tolist()
            elif len(job.written) < job.tokens and self._end not in job.written:
                job.entropies.append(float(torch.special.entr(logits.softmax(0)).sum()))
                chances = (logits / self._temperature).softmax(0)
                token = int(torch.multinomial(chances, 1, generator=self._generators[row]))
                job.written.append(token)
            forced[row, token] = 0
        return forced


def run_jobs(model: PreTrainedModel, jobs: Sequence[Job], end: int, temperature: float) -> None:
    def padded(rows: list[Tensor]) -> Tensor:
        return pad_sequence(rows, batch_first=True, padding_side="left").to(model.device)

    prompts = [torch.tensor(job.ids) for job in jobs]
    model.generate(
        padded(prompts),
        attention_mask=padded([torch.ones_like(ids) for ids in prompts]),
        logits_processor=[_Sampler(jobs, end, temperature)],
        max_new_tokens=max(job.tokens or 1 for job in jobs),
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=end,
        pad_token_id=end,
    )


@dataclass(frozen=True)
class _Call:
    jobs: list[Job]
    seconds: "asyncio.Future[float]"


class LocalWriter:
    def __init__(self, name: str, config: WriterConfig) -> None:
        logging.disable_progress_bar()
        dtype = torch.bfloat16 if has_native_bfloat16() else torch.float32
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation="sdpa")
        self._model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        self._config = config
        self._price = config.price or router_price(model.num_parameters(exclude_embeddings=True))
        tokenizer = AutoTokenizer.from_pretrained(name)
        self._encoder = Encoder(tokenizer)
        frame = f"{PLACE}\nAnswer:\n"
        if tokenizer.chat_template:
            frame = tokenizer.apply_chat_template(
                [{"role": "user", "content": PLACE}], tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        # The frame is encoded apart, so that a special token spelt out in a conversation stays plain text.
        self._before, self._after = (tuple(tokenizer.encode(x, add_special_tokens=False)) for x in frame.split(PLACE))
        self._waiting: list[_Call] = []
        self._worker: asyncio.Task[None] | None = None

    async def write(
        self, prompts: Sequence[Prompt], tokens: int, seed: int, entropy: bool = False
    ) -> tuple[list[Text], Usage]:
        jobs = [Job(self._ids(prompt), tokens, seed_of(seed, index)) for index, prompt in enumerate(prompts)]
        usage = await self._run(jobs)
        return [
            Text(
                self._encoder.tokenizer.decode(job.written, skip_special_tokens=True).strip(),
                len(job.written),
                sum(job.entropies) / len(job.entropies) if entropy else 0.0,
            )
            for job in jobs
        ], usage

    async def choose(
        self, prompts: Sequence[Prompt], options: Sequence[str], seed: int
    ) -> tuple[list[list[float]], Usage]:
        # A tokenizer may put a word-start mark before a digit, as a token of its own.
        tokens = tuple(self._encoder.encode(option)[-1 if option.isdigit() else 0] for option in options)
        jobs = [Job(self._ids(prompt), options=tokens) for prompt in prompts]
        usage = await self._run(jobs)
        return [job.chances for job in jobs], usage

    def _ids(self, prompt: Prompt) -> Ids:
        return self._before + self._encoder.encode(prompt.text) + self._after

    async def _run(self, jobs: list[Job]) -> Usage:
        """The bill is what this call would cost alone: a prefix that its own prompts share counts as cached."""
        if not jobs:
            return Usage()
        read = sum(len(job.ids) for job in jobs)
        shared = sum(common_prefix(*neighbours) for neighbours in pairwise(sorted(job.ids for job in jobs)))
        call = _Call(jobs, asyncio.get_running_loop().create_future())
        self._waiting.append(call)
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        seconds = await call.seconds
        written = sum(len(job.written) or 1 for job in jobs)
        return self._price.bill(Counts(read, shared, written, 0, seconds=seconds))

    async def _work(self) -> None:
        while self._waiting:
            await asyncio.sleep(0.001)  # lets those that the last batch answered ask again
            calls, start = self._next_batch(), perf_counter()
            jobs = [job for call in calls for job in call.jobs]
            try:
                await asyncio.to_thread(run_jobs, self._model, jobs, self._encoder.end, self._config.temperature)
            except Exception as error:
                for call in calls:
                    call.seconds.set_exception(error)
            else:
                for call in calls:
                    call.seconds.set_result((perf_counter() - start) * len(call.jobs) / len(jobs))

    def _next_batch(self) -> list[_Call]:
        """The oldest call, and others that write as many tokens, until the batch is full."""
        tokens, room = self._waiting[0].jobs[0].tokens, self._config.batch_tokens
        waiting, self._waiting, batch = self._waiting, [], []
        for call in waiting:
            if call.jobs[0].tokens == tokens and room > 0:
                batch.append(call)
                room -= sum(len(job.ids) for job in call.jobs)
            else:
                self._waiting.append(call)
        return batch
