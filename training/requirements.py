"""What a training stage needs besides this package, checked before anything is paid for."""

from importlib.util import find_spec

from effort_router.core.config import Config
from effort_router.core.errors import UserError


def check_requirements(config: Config, stage: str) -> None:
    if stage == "grpo" and config.grpo.vllm and not find_spec("vllm"):
        raise UserError("grpo.vllm needs vLLM here too, to send the weights: pip install 'effort-router[vllm]'")
    settings = {"sft": config.sft, "grpo": config.grpo}.get(stage)
    if not settings or not settings.report_to:
        return
    from transformers.integrations import get_available_reporting_integrations

    installed = get_available_reporting_integrations()
    for name in settings.report_to:
        if name not in installed:
            raise UserError(
                f"{stage}.report_to: no tracker called {name} is installed "
                f"(installed: {', '.join(installed) or 'none'}; transformers knows tensorboard, wandb, mlflow and more)"
            )
