"""Every setting, with its default. The manual explains them."""

from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from effort_router.core.config.base import Section, UserPath
from effort_router.core.config.evaluation import EomConfig, EvalConfig, RouterNames, SaleConfig, WriterConfig
from effort_router.core.config.labelling import CollectConfig, LabelConfig, PilotConfig
from effort_router.core.config.models import Assistant, BackboneConfig, Endpoint
from effort_router.core.config.sources import SOURCES
from effort_router.core.config.tasks import EnvConfig
from effort_router.core.config.training import (
    BaselineConfig,
    GrpoConfig,
    ObjectiveConfig,
    RouterConfig,
    SftConfig,
    SplitConfig,
)
from effort_router.core.llm.prices import retirement


class Config(Section):
    run_dir: UserPath
    seed: int = Field(0, ge=0, lt=2**32)
    budget_usd: PositiveFloat | None = None
    concurrency: PositiveInt = 32
    most_lost: float = Field(0.3, ge=0, le=1)
    env: EnvConfig = EnvConfig()
    split: SplitConfig = SplitConfig()
    backbone: BackboneConfig = BackboneConfig()
    judge: Assistant | None = None
    teacher: Assistant | None = None
    user: Assistant | None = None
    pilot: PilotConfig = PilotConfig()
    collect: CollectConfig = CollectConfig()
    label: LabelConfig = LabelConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    router: RouterConfig = RouterConfig()
    sft: SftConfig = SftConfig()
    grpo: GrpoConfig = GrpoConfig()
    baseline: BaselineConfig = BaselineConfig()
    eval: EvalConfig = EvalConfig()
    folds: int | None = Field(None, ge=2, le=50)
    routers: RouterNames = None
    sale: SaleConfig = SaleConfig()
    eom: EomConfig = EomConfig()
    writer: WriterConfig = WriterConfig()

    @model_validator(mode="before")
    @classmethod
    def _private_text_is_not_stored(cls, settings: Any) -> Any:
        """Asks every server not to keep what it is sent. `params.store=null` suits one that refuses the field."""
        env = settings.get("env")
        source = SOURCES.get(str(env.get("kind"))) if isinstance(env, dict) else None
        if source and source.private:
            writer = settings.get("writer")
            server = writer.get("server") if isinstance(writer, dict) else None
            for endpoint in (server, *map(settings.get, ("backbone", "judge", "teacher"))):
                if isinstance(endpoint, dict) and isinstance(params := endpoint.get("params") or {}, dict):
                    endpoint["params"] = {"store": False, **params}
        return settings

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        """Each model that the run may call, by its role."""
        live = self.env.source.calls_models
        roles = {
            "backbone": self.backbone if live else None,
            "judge": self.judge if live else None,
            "user": self.user if live else None,
            "teacher": self.teacher if self.router.rationale.is_written else None,
            "writer": self.writer.server,
        }
        return {role: endpoint for role, endpoint in roles.items() if endpoint}

    @property
    def retirements(self) -> list[str]:
        models = (each.model_at(level) for each in self.endpoints.values() for level in each.levels_called)
        return list(dict.fromkeys(filter(None, map(retirement, models))))

    @model_validator(mode="after")
    def _paid_endpoints_have_a_budget(self) -> Self:
        for role, endpoint in self.endpoints.items():
            if not endpoint.local and self.budget_usd is None:
                raise ValueError(f"the {role} is not on this machine, so say what may be spent: add budget_usd=N")
        return self

    @model_validator(mode="after")
    def _imports_stand_in_for_live_episodes(self) -> Self:
        if self.collect.path and not self.env.source.has_episodes:
            raise ValueError(
                f"collect.path replaces phase 1 of a live environment; {self.env.kind} are read from env.path"
            )
        return self
