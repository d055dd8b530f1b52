"""A stand-in for vLLM's /v1/completions, on a plain transformers model. Serve it with `conftest.serving`."""

import torch
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict
from transformers import AutoModelForCausalLM, AutoTokenizer


class Completion(BaseModel):
    """The fields of vLLM's request that the stand-in honours. Any other is refused."""

    model_config = ConfigDict(extra="forbid")

    prompt: list[int]
    model: str | None = None
    max_tokens: int = 16
    temperature: float = 1.0
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    logit_bias: dict[int, float] = {}
    logprobs: int
    logprob_token_ids: list[int] = []
    return_tokens_as_token_ids: bool = False


def completions_app(folder, logprobs_mode="raw_logprobs", knows_token_ids=True):
    """`app.state.model` is the network, for loading new weights into, and `app.state.requests` what was asked."""
    app = FastAPI()
    app.state.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    app.state.requests = []
    tokenizer = AutoTokenizer.from_pretrained(folder)

    @app.post("/v1/completions")
    async def complete(request: Completion):
        app.state.requests.append(request)
        if max(request.prompt + request.logprob_token_ids) >= app.state.model.config.vocab_size:
            return JSONResponse({"error": {"message": "Token id is out of vocabulary", "code": 400}}, 400)

        def name(token):
            return f"token_id:{token}" if request.return_tokens_as_token_ids else tokenizer.decode([token])

        generator = torch.Generator().manual_seed(request.seed or 0)
        written, values = [], []
        while len(written) < request.max_tokens and tokenizer.eos_token_id not in written:
            with torch.no_grad():
                logits = app.state.model(torch.tensor([request.prompt + written]), logits_to_keep=1).logits[0, -1]
            reported = logits.clone() if logprobs_mode == "raw_logits" else logits.log_softmax(-1)
            for token, bias in request.logit_bias.items():
                logits[token] += bias
            if request.temperature:
                written.append(int((logits / request.temperature).softmax(-1).multinomial(1, generator=generator)))
            else:
                written.append(int(logits.argmax()))
            asked = (knows_token_ids and request.logprob_token_ids) or reported.topk(request.logprobs).indices.tolist()
            values.append({name(token): float(reported[token]) for token in [written[-1], *asked]})
        logprobs = {"tokens": list(map(name, written)), "top_logprobs": values}
        return {"choices": [{"index": 0, "text": tokenizer.decode(written), "logprobs": logprobs}]}

    return app
