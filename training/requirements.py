"""What a training stage needs besides this package, checked before anything is paid for."""

from effort_router.core.config import Config
from effort_router.core.errors import UserError


def check_requirements(config: Config, stage: str) -> None:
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
