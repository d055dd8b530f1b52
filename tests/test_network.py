"""The packed and cached paths against plain transformers, one sequence at a time."""

import asyncio
import copy
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from effort_router.core.config.training import RouterConfig
from effort_router.routers.engine.attention import PackedRows
from effort_router.routers.engine.cores import map_on_cores
from effort_router.routers.engine.inference import for_inference
from effort_router.routers.engine.kv_cache import KvCache, Room
from effort_router.routers.engine.reader import Draw, Reader
from effort_router.routers.engine.rows import Branch, Mark, Row
from effort_router.routers.engine.tiles import attend_in_tiles
from effort_router.routers.learned.weights import load_base

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.fixture
def models(base):
    """Our model, and a copy that uses transformers' own attention."""
    model, _ = load_base(RouterConfig(base=str(base)), 3)
    torch.manual_seed(0)
    model.readout.weight.data.normal_(std=0.1)
    plain = copy.deepcopy(model)
    plain.lm.set_attn_implementation("eager")
    return model, plain


@pytest.fixture(params=[1, 3])
def cores(request, monkeypatch):
    monkeypatch.setattr("effort_router.routers.engine.plain_passes.TOKENS_FOR_A_CORE", 1)
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def tokens(rng, count):
    return tuple(rng.randrange(500) for _ in range(count))


def side_by_side(converse, count):
    async def everyone():
        return await asyncio.gather(*map(converse, range(count)))

    return asyncio.run(everyone())


def counting_reader(model, slots):
    """A reader, and a list that gains the size of each of its passes."""
    reader, read = Reader(model, torch.device("cpu"), longest=200, room=Room(slots)), []
    model.lm.model.embed_tokens.register_forward_hook(lambda _, inputs, __: read.append(inputs[0].numel()))
    return reader, read


def plain_hidden(plain, ids):
    return plain.lm.model(torch.tensor([ids])).last_hidden_state[0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("decides", [False, True])
@pytest.mark.parametrize("run_tokens", [1, 128])
def test_one_pass_gives_the_step_by_step_outputs_and_gradients(models, decides, device, run_tokens, monkeypatch):
    monkeypatch.setattr("effort_router.routers.engine.attention.CPU_RUN_TOKENS", run_tokens)
    model, plain = models
    rng = random.Random(0)

    def mark(at, text):
        return Mark(at, Branch(tokens(rng, 2), tokens(rng, text), tokens(rng, text % 2), decides) if text else None)

    rows = [
        Row(tokens(rng, 30), (mark(7, 4), mark(15, 0), mark(22, 3), mark(30, 6))),
        Row(tokens(rng, 12), (mark(5, 2), mark(12, 0))),
        Row(tokens(rng, 9), (mark(9, 5),)),
    ]
    packed = PackedRows(rows, torch.device(device))
    logits, text = model.to(device)(packed)
    per_decision = torch.zeros(len(logits), device=device).index_add(0, packed.text_decision, text)
    ours = torch.cat([logits, per_decision[:, None]], dim=1).cpu()

    expected = []
    for row in rows:
        for each in row.marks:
            branch = each.branch or Branch((), ())
            hidden = plain_hidden(plain, row.trunk[: each.at] + branch.ids)
            start = each.at + len(branch.cue) - 1
            words = plain.text_logits(hidden[start:]).log_softmax(-1)[range(len(branch.text)), list(branch.text)]
            expected.append(torch.cat([plain.readout(hidden[-1 if decides else each.at - 1]), words.sum()[None]]))
    torch.testing.assert_close(ours, torch.stack(expected), atol=1e-4, rtol=1e-4)

    ours.sin().sum().backward()
    torch.stack(expected).sin().sum().backward()
    for got, wanted in zip(model.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(got.grad.cpu(), wanted.grad, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("slots", [1, 3, 16])
@pytest.mark.parametrize("bfloat16", [False, True])
@torch.no_grad()
def test_cached_reading_agrees_through_batches_forks_restarts_and_evictions(models, slots, device, bfloat16, cores):
    model, plain = models
    reader = Reader(model, torch.device(device), longest=200, room=Room(slots), bfloat16=bfloat16)
    shared = tokens(random.Random(0), 20)

    async def converse(seed):
        rng, ids, readings = random.Random(seed), shared, []
        for _ in range(12):
            ids = ids[: rng.choice([5, 150, 150, 150])] + tokens(rng, rng.choice([0, 1, 1, 1, 9, 40]))
            readings.append((ids, (await reader.read(seed, ids)).logits))
        return readings

    for readings in side_by_side(converse, 7):
        for ids, logits in readings:
            wanted = plain.readout(plain_hidden(plain, ids)[-1]).numpy()
            np.testing.assert_allclose(logits, wanted, atol=0.04 if bfloat16 else 1e-4)


@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_a_short_read_after_a_long_past_agrees(models, device):
    model, plain = models
    for each in models:  # sharp attention, so that a key seen twice or not at all would show
        for layer in each.lm.model.layers:
            layer.self_attn.q_norm.weight *= 3
            layer.self_attn.o_proj.weight *= 5
    bfloat16 = device == "cuda"
    reader = Reader(model, torch.device(device), 2000, Room(4), bfloat16)

    async def converse(seed):
        ids = tokens(random.Random(seed), 2000)
        for end in (60, 700, 790, 791, 1500, 1600 + seed, 1700, 2000):
            wanted = plain.readout(plain_hidden(plain, ids[:end])[-1]).numpy()
            got = (await reader.read(seed, ids[:end])).logits
            np.testing.assert_allclose(got, wanted, atol=0.08 if bfloat16 else 1e-3)

    side_by_side(converse, 3)


@pytest.mark.parametrize(("count", "past"), [(1, 0), (12, 116), (32, 96), (33, 95), (100, 0), (70, 300)])
def test_attention_in_tiles_is_causal_attention(count, past):
    torch.manual_seed(0)
    query, key, value = torch.randn(1, 6, past + count, 16), *torch.randn(2, 1, 2, past + count, 16)
    wanted = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
    torch.testing.assert_close(attend_in_tiles(query[:, :, past:], key, value), wanted[:, :, past:].transpose(1, 2))


def test_each_core_takes_one_thread_and_other_threads_keep_theirs(cores):
    assert list(map_on_cores(lambda item: (item, torch.get_num_threads()), range(9), cores)) == [
        (item, 1) for item in range(9)
    ]
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == cores


def test_a_twin_shares_weights_until_it_is_made_a_reader(models):
    model, plain = models
    twin = model.twin()
    assert twin.lm.lm_head.weight.data_ptr() == model.lm.lm_head.weight.data_ptr()
    reader = Reader(twin, torch.device("cpu"), longest=20, room=Room(1))
    reader.load_weights({name: torch.zeros_like(each) for name, each in model.state_dict().items()})
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), atol=0, rtol=0)
    assert all(each.requires_grad for each in model.parameters())


@torch.no_grad()
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("has_table", [True, False])
def test_new_weights_replace_all_that_was_read_with_the_old(models, layers, has_table, monkeypatch):
    if not has_table:  # as on a GPU
        monkeypatch.setattr("effort_router.routers.engine.plain_passes.FirstLayerTable", lambda model: None)
    model, plain = models
    for each in models:
        del each.lm.model.layers[layers:]
    reader, ids = Reader(model, torch.device("cpu"), longest=20, room=Room(1)), (1, 2, 3, 2)
    before = asyncio.run(reader.read(0, ids)).logits
    plain.lm.model.layers[0].self_attn.v_proj.weight.mul_(-3)
    reader.load_weights(plain.state_dict())
    after = asyncio.run(reader.read(0, ids)).logits
    np.testing.assert_allclose(after, plain.readout(plain_hidden(plain, ids)[-1]).numpy(), atol=1e-4)
    assert abs(after - before).max() > 0.01


@torch.no_grad()
@pytest.mark.parametrize("cores", [2], indirect=True)
@pytest.mark.parametrize("slots", [7, 20])
def test_a_batch_that_begins_beside_another_agrees(models, cores, slots, monkeypatch):
    model, plain = models
    reader = Reader(model, torch.device("cpu"), longest=200, room=Room(slots))
    reader.batch_tokens, begin_beside, beside = 100, reader._begin_beside, []
    monkeypatch.setattr(reader, "_begin_beside", lambda batch: beside.append(begin_beside(batch)) or beside[-1])

    async def converse(seed):
        ids = (7, 8, 9, *tokens(random.Random(seed), 47))
        return [(ids[:end], (await reader.read(seed, ids[:end])).logits) for end in (20, 30, 40, 50)]

    for readings in side_by_side(converse, 14):
        for ids, logits in readings:
            np.testing.assert_allclose(logits, plain.readout(plain_hidden(plain, ids)[-1]).numpy(), atol=1e-4)
    assert any(beside)


def test_slots_that_are_being_read_go_to_nobody_else(models):
    cache = KvCache(models[0].config, torch.float32, torch.device("cpu"), longest=10, room=Room(4))
    sequences = [(owner, (owner,) * 5) for owner in range(8)]
    busy = cache.unread(sequences, tokens=10)
    others = cache.unread(sequences[4:], tokens=100, busy=busy)
    assert [piece.start for piece in busy] == [0, 10] and sorted(piece.start for piece in others) == [20, 30]


def test_a_newcomer_takes_over_a_slot_only_where_nothing_is_lost(models):
    cache = KvCache(models[0].config, torch.float32, torch.device("cpu"), longest=10, room=Room(8))

    def read(*sequences):
        pieces = cache.unread([(object(), ids) for ids in sequences], tokens=100)
        cache.mark_read(pieces)
        return [(piece.start, piece.past) for piece in pieces]

    assert read((1, 2, 3)) == [(0, 0)]
    assert read((1, 2, 3, 4)) == [(0, 3)]
    assert read((1, 2, 9)) == [(10, 2)]
    assert read((1, 2, 3, 4, 5), (1, 2, 3, 4, 6)) == [(0, 4), (20, 4)]


@torch.no_grad()
@pytest.mark.parametrize("cores", [1, 2, 3, 8], indirect=True)
@pytest.mark.parametrize("bias", [False, True])
def test_the_feed_forward_block_gives_the_same_on_any_number_of_cores(models, cores, bias):
    model, states = models[0], torch.randn(1, 5, models[0].config.hidden_size)
    block = model.lm.model.layers[0].mlp
    if bias:
        for linear in (block.gate_proj, block.up_proj, block.down_proj):
            linear.bias = torch.nn.Parameter(torch.randn(linear.out_features))
    wanted = block(states)
    ready = for_inference(model, torch.device("cpu"), torch.float32)
    torch.testing.assert_close(ready.lm.model.layers[0].mlp(states), wanted)


@pytest.mark.parametrize("cores", [2], indirect=True)
def test_a_pass_that_fails_answers_everyone_and_the_reader_goes_on(models, cores):
    reader = Reader(models[0], torch.device("cpu"), longest=20, room=Room(8))
    reader.batch_tokens = 20

    async def ask(seed):
        return await asyncio.gather(reader.read(seed, (seed,) * 10), return_exceptions=True)

    with models[0].lm.model.norm.register_forward_hook(lambda *_: 1 / 0):
        assert [type(answer) for [answer] in side_by_side(ask, 8)] == [ZeroDivisionError] * 8
    assert all(np.isfinite(answer.logits).all() for [answer] in side_by_side(ask, 8))


def test_each_token_is_read_once(models):
    reader, read = counting_reader(models[0], slots=4)

    async def converse(seed):
        ids = (seed, *tokens(random.Random(seed), 99))
        for end in range(10, 101, 10):
            await reader.read(seed, ids[:end])

    side_by_side(converse, 4)
    assert read == [40] * 10


@pytest.mark.parametrize("slots", [2, 8])
def test_more_writers_than_the_cache_holds_still_read_each_token_once(models, slots, cores):
    reader, read = counting_reader(models[0], slots)
    reader.batch_tokens = 350

    async def write(seed):
        ids = (seed, *tokens(random.Random(seed), 99))
        for _ in range(10):
            ids += ((await reader.read(seed, ids, Draw())).token,)

    side_by_side(write, 20)
    assert sum(read) == 20 * 109


@torch.no_grad()
def test_tokens_are_drawn_from_the_tempered_distribution(models):
    model, plain = models
    reader, ids = Reader(model, torch.device("cpu"), longest=20, room=Room(2)), (1, 2, 3)
    chances = (plain.text_logits(plain_hidden(plain, ids))[-1] / 0.1).softmax(-1)
    for token in chances.topk(3).indices.tolist():
        middle = float(chances[:token].sum() + chances[token] / 2)
        assert asyncio.run(reader.read(0, ids, Draw(0.1, middle))).token == token
    assert asyncio.run(reader.read(0, ids, Draw())).token == chances.argmax()
