"""Every setting, with its default. The manual explains them."""

from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from effort_router.core.config.base import Section, UserPath
from effort_router.core.config.evaluation import EomConfig, EvalConfig, RouterNames, SaleConfig, WriterConfig
from effort_router.core.config.labelling import CollectConfig, LabelConfig
from effort_router.core.config.models import Assistant, BackboneConfig
from effort_router.core.config.tasks import EnvConfig
from effort_router.core.config.training import (
    BaselineConfig,
    GrpoConfig,
    ObjectiveConfig,
    RouterConfig,
    SftConfig,
    SplitConfig,
)


class Config(Section):
    run_dir: UserPath
    seed: int = Field(0, ge=0, lt=2**32)
    budget_usd: PositiveFloat | None = None
    concurrency: PositiveInt = 32
    env: EnvConfig = EnvConfig()
    split: SplitConfig = SplitConfig()
    backbone: BackboneConfig = BackboneConfig()
    judge: Assistant | None = None
    teacher: Assistant | None = None
    user: Assistant | None = None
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

    @model_validator(mode="after")
    def _paid_endpoints_have_a_budget(self) -> Self:
        live = (
            {"backbone": self.backbone, "judge": self.judge, "user": self.user} if self.env.kind != "recorded" else {}
        )
        for role, endpoint in {**live, "teacher": self.teacher}.items():
            if endpoint and not endpoint.local and self.budget_usd is None:
                raise ValueError(f"the {role} is not on this machine, so say what may be spent: add budget_usd=N")
        return self
