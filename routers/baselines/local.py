"""A transformers model in this process as the baselines' writer.

Prompts that wait together are laid out as one tree of tokens, so a prefix that they share is read once and nothing
is padded. A choice is read from the logits of that one pass.
"""

import asyncio
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel, logging

from effort_router.core.config.evaluation import WriterConfig
from effort_router.core.ledger import Counts, Usage, router_price
from effort_router.core.seeds import seed_of
from effort_router.routers.baselines.writer import Prompt, Text
from effort_router.routers.view import Encoder, Ids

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


class Tree:
    """Token sequences with their common prefixes merged."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], int] = {}  # (parent, token): node

    def add(self, ids: Ids) -> list[int]:
        """The node of each token."""
        path = [-1]
        for token in ids:
            path.append(self.nodes.setdefault((path[-1], token), len(self.nodes)))
        return path[1:]


@torch.inference_mode()
def run_jobs(model: PreTrainedModel, jobs: Sequence[Job], end: int, temperature: float) -> None:
    tree = Tree()
    paths = [tree.add(job.ids) for job in jobs]
    sees = torch.eye(len(tree.nodes), dtype=torch.bool)  # a node sees itself and its ancestors
    for (parent, _), node in tree.nodes.items():
        if parent >= 0:
            sees[node] |= sees[parent]
    cache = DynamicCache()

    def forward(tokens: list[int], sees: Tensor, keep: list[int]) -> Tensor:
        output = model(
            torch.tensor([tokens], device=model.device),
            attention_mask=sees[None, None].to(model.device),
            position_ids=(sees.sum(1) - 1)[None].to(model.device),
            past_key_values=cache,
            logits_to_keep=torch.tensor(keep, device=model.device),
        )
        return output.logits[0].float().cpu()

    tips = [path[-1] for path in paths]
    logits, sees = forward([token for _, token in tree.nodes], sees, tips), sees[tips]
    writing = [(job, torch.Generator().manual_seed(job.seed)) for job in jobs]
    while True:
        going = []
        for row, (job, generator) in enumerate(writing):
            if job.options:
                job.chances = logits[row, list(job.options)].softmax(0).tolist()
                continue
            logprobs = logits[row].log_softmax(0)
            job.entropies.append(-float(logprobs.exp() @ logprobs))
            cumulative = (logprobs / temperature).softmax(0).cumsum(0)
            job.written.append(int(torch.searchsorted(cumulative, torch.rand(1, generator=generator) * cumulative[-1])))
            if job.written[-1] != end and len(job.written) < job.tokens:
                going.append(row)
        if not going:
            return
        writing = [writing[row] for row in going]
        sees = torch.cat([sees[going], torch.eye(len(going), dtype=torch.bool)], dim=1)
        logits = forward([job.written[-1] for job, _ in writing], sees, list(range(len(going))))


@dataclass(frozen=True)
class _Call:
    jobs: list[Job]
    seconds: "asyncio.Future[float]"


class LocalWriter:
    def __init__(self, name: str, config: WriterConfig) -> None:
        logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "`past_key_values` is deprecated")  # older releases know no other name
        gpu = torch.cuda.is_available()
        # bfloat16 is about three times as fast on a CPU that has it, and far slower on one that has not.
        dtype = torch.bfloat16 if gpu or torch.cpu._is_avx512_bf16_supported() else torch.float32
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation="sdpa")
        self._model = model.to("cuda" if gpu else "cpu").eval()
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
        tree = Tree()
        read = sum(len(tree.add(job.ids)) for job in jobs)
        call = _Call(jobs, asyncio.get_running_loop().create_future())
        self._waiting.append(call)
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        seconds = await call.seconds
        written = sum(len(job.written) or 1 for job in jobs)
        return self._price.bill(Counts(read, read - len(tree.nodes), written, 0, seconds=seconds))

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
        """The oldest call and others of its kind, until their tree is full.

        Attention costs the square of the tree's size, so only decoding, which gains most from company, gets all of it.
        """
        tokens, tree = self._waiting[0].jobs[0].tokens, Tree()
        room = self._config.batch_tokens // (1 if tokens else 4)
        waiting, self._waiting, batch = self._waiting, [], []
        for call in waiting:
            if call.jobs[0].tokens == tokens and len(tree.nodes) < room:
                batch.append(call)
                for job in call.jobs:
                    tree.add(job.ids)
            else:
                self._waiting.append(call)
        return batch
