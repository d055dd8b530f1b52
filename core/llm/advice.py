"""What to tell the user about a call that failed. With `private`, nothing that the server said is repeated."""

from effort_router.core.config.models import Endpoint
from effort_router.core.llm.prices import retirement
from effort_router.core.llm.transport import CallFailed


def describe(failure: CallFailed, endpoint: Endpoint, private: bool) -> str:
    said = "" if private else " ".join(failure.said.split())[:500]
    return f"{endpoint.url} failed for {endpoint.model}: {failure.reason} {said}".strip()


def explain(failure: CallFailed, endpoint: Endpoint, private: bool) -> str:
    """For a failure that stops the run: what happened, and the way on."""
    not_found = failure.reason.startswith(("status 404", "status 410"))
    if failure.kind == "unpaid":
        advice = "The account is out of credit. Finished calls are saved; add some and run the same command."
    elif not_found and (retired := retirement(endpoint.model)):
        advice = retired
    elif "/responses" in failure.said and endpoint.api != "responses" and not endpoint.is_openai:
        advice = "Set its api=responses."
    elif private and failure.said:
        advice = "Its words could quote the logs; `effort-router doctor` shows them for a request of its own."
    else:
        advice = "Finished calls are saved; run the same command to go on."
    return f"{describe(failure, endpoint, private)}. {advice}"
