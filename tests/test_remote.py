import asyncio
import socket
from dataclasses import replace

import pytest
from conftest import serving
from vllm_stand_in import completions_app

from effort_router.core.errors import Crash, UserError
from effort_router.routers import load_router
from effort_router.routers.engine.reader import Draw
from effort_router.routers.engine.remote import RemoteReader
from effort_router.routers.learned.router import LearnedRouter

CONVERSATIONS = [
    [{"role": "user", "content": f"This is customer C{index}. Please cancel my order with the {thing}."}]
    for index, thing in enumerate(["lamp", "kettle", "box"])
]


@pytest.fixture(scope="module")
def folder(demo_run):
    return demo_run[0] / "router"


@pytest.fixture(scope="module")
def local(folder):
    router = load_router(folder, "cpu")
    router.routing = replace(router.routing, fluent=True)  # or it would write no rationale
    return router


@pytest.fixture(scope="module")
def vocabulary(local):
    return local.reader.model.config.vocab_size


@pytest.mark.parametrize("mode", ["raw_logits", "raw_logprobs"])
def test_a_router_on_a_server_decides_and_explains_as_in_process(folder, local, vocabulary, mode):
    app = completions_app(folder, mode)
    with serving(app) as url:
        reader = RemoteReader(
            url,
            local.routing.token_ids,
            vocabulary,
            zero=local.routing.zero_token_id,
            write_ahead=local.routing.rationale_tokens,
        )
        remote = LearnedRouter(reader, local.encoder.tokenizer, local.routing)
        names = local.encoder.tokenizer.convert_ids_to_tokens(local.routing.token_ids)
        asyncio.run(reader.check((1, 2, 3), names))
        for weight in (0, 100, 1e6):
            for here, there in zip(*(x.route_many(CONVERSATIONS, weight) for x in (local, remote)), strict=True):
                assert here.level == there.level and here.usage.usd == there.usage.usd
                assert there.scores == pytest.approx(here.scores, abs=1e-4)

        app.state.requests.clear()
        assert remote.explain(CONVERSATIONS[:1]) == local.explain(CONVERSATIONS[:1])
        assert sum(request.max_tokens > 1 for request in app.state.requests) == 1


def test_draws_are_seeded_belong_to_their_owner_and_avoid_reserved_tokens(folder, local, vocabulary):
    async def write(reader, quantile):
        owner, ids = object(), (1, 2, 3)
        for _ in range(12):
            ids += ((await reader.read(owner, ids, Draw(5.0, quantile))).token,)
        return ids

    async def write_all(reader):
        return await asyncio.gather(*(write(reader, quantile) for quantile in (0.1, 0.1, 0.7)))

    with serving(completions_app(folder)) as url:
        first, again, other = asyncio.run(write_all(RemoteReader(url, [100, 101], vocabulary, zero=102, write_ahead=5)))
    assert first == again != other and max(first + other) < 100


def test_the_wrong_server_is_named(base, folder, local, vocabulary):
    token_ids = local.routing.token_ids
    with serving(completions_app(base)) as url, pytest.raises(UserError, match="must serve the router's checkpoint"):
        asyncio.run(RemoteReader(url, token_ids[:1], vocabulary, zero=0).check((1, 2), ["<|effort_0|>"]))
    with serving(completions_app(folder, knows_token_ids=False)) as url:
        with pytest.raises(UserError, match="ignores `logprob_token_ids`"):
            asyncio.run(RemoteReader(url, token_ids, vocabulary, zero=0).read(None, (1, 2)))
        with pytest.raises(UserError, match="answered 400"):
            asyncio.run(RemoteReader(url, token_ids, vocabulary, zero=0).read(None, (vocabulary,)))
    with socket.socket() as deaf, pytest.raises(Crash, match="did not answer"):
        deaf.bind(("127.0.0.1", 0))
        reader = RemoteReader(f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", token_ids, vocabulary, zero=0, timeout=2)
        asyncio.run(reader.read(None, (1, 2)))
