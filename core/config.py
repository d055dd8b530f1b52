"""Every setting, with its default. `docs/configuration.md` explains them."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from effort_router.core.ledger import PRICES, Price

SIMULATED = "simulated"

Share = Annotated[float, Field(gt=0, lt=1)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class EnvConfig(Section):
    kind: Literal["builtin", "recorded"] = "builtin"
    path: UserPath | None = None
    tasks: int = Field(1000, ge=10, le=1_000_000)
    max_steps: PositiveInt = 30

    @model_validator(mode="after")
    def _path_goes_with_recorded(self) -> Self:
        if self.kind == "recorded" and self.path is None:
            raise ValueError("recorded runs need a file: add env.path=FILE")
        if self.kind == "builtin" and self.path is not None:
            raise ValueError("the built-in domain reads no env.path; use the `recorded` recipe for a file")
        return self


class SplitConfig(Section):
    validation: Share = 0.2
    test: Share = 0.2

    @model_validator(mode="after")
    def _leaves_training_tasks(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no tasks to train on")
        return self


class Level(Section):
    """A name for a model plus request parameters. Model and price default to the endpoint's."""

    name: str = Field(min_length=1)
    model: str | None = None
    params: dict[str, Any] = {}
    price: Price | None = None


class Endpoint(Section):
    """An OpenAI-compatible Chat Completions server. With no `base_url` it is OpenAI's."""

    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    params: dict[str, Any] = {}
    max_output_tokens: PositiveInt = 16384
    timeout: PositiveFloat = 600
    retries: NonNegativeInt = 5

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
            if parts.username or parts.password or parts.query:
                raise ValueError("the address is saved with the run, so keep keys out of it and set api_key_env")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _a_name_not_a_key(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("expected the name of an environment variable, such as MY_API_KEY, not the key itself")
        return name

    @property
    def in_process(self) -> bool:
        return self.model == SIMULATED and self.base_url is None

    @property
    def local(self) -> bool:
        host = urlsplit(self.base_url or "").hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return self.in_process or host == "localhost"

    def price_of(self, level: Level | None = None) -> Price:
        model = (level and level.model) or self.model
        listed = PRICES.get("gpt-oss-20b" if model == SIMULATED else model.rpartition("/")[2])
        price = (level and level.price) or self.price or listed
        if price is None:
            raise ValueError(f"no price is known for {model}: set price.input and price.output, in USD per million")
        return price


class Assistant(Endpoint):
    """A judge or a teacher."""

    @model_validator(mode="after")
    def _real_and_priced(self) -> Self:
        if self.model == SIMULATED:
            raise ValueError("the simulator can only be the backbone")
        self.price_of()
        return self


class BackboneConfig(Endpoint):
    model: str = SIMULATED
    levels: list[Level] = Field(["low", "medium", "high"], min_length=2, validate_default=True)
    shared_cache: bool = False

    @field_validator("levels", mode="before")
    @classmethod
    def _names_are_efforts(cls, levels: Any) -> Any:
        if not isinstance(levels, list):
            return levels
        return [{"name": x, "params": {"reasoning_effort": x}} if isinstance(x, str) else x for x in levels]

    @model_validator(mode="after")
    def _distinct_and_priced(self) -> Self:
        if len({level.name for level in self.levels}) < len(self.levels):
            raise ValueError("two levels have the same name")
        for level in self.levels:
            self.price_of(level)
        return self


class CollectConfig(Section):
    attempts: PositiveInt = 3


class LabelConfig(Section):
    samples: PositiveInt = 3
    rule: Literal["majority", "unanimous"] = "majority"


class ObjectiveConfig(Section):
    target: Literal["utility", "label"] = "utility"
    cost_weight: PositiveFloat | None = None
    step_weight: PositiveFloat | None = None


class ViewConfig(Section):
    kind: Literal["append", "tail"] = "append"
    window: int = Field(4096, le=32768)
    task_tokens: int = Field(512, ge=16)
    action_tokens: int = Field(64, ge=16)
    observation_tokens: int = Field(192, ge=16)
    tail_characters: PositiveInt = 8000

    @model_validator(mode="after")
    def _window_holds_the_task_and_two_steps(self) -> Self:
        least = self.task_tokens + 2 * (self.action_tokens + self.observation_tokens) + 64
        if self.window < least:
            raise ValueError(f"window must hold the task and two steps: at least {least} tokens")
        return self


class RouterConfig(Section):
    base: str = "Qwen/Qwen3-1.7B"
    layers: PositiveInt | None = None
    lora_rank: PositiveInt | None = None
    train_embeddings: bool = True
    rationale: Literal["before", "after", "none"] = "after"
    rationale_tokens: PositiveInt = 160
    view: ViewConfig = ViewConfig()
    price: Price | None = None


class TrainingConfig(Section):
    learning_rate: NonNegativeFloat
    weight_decay: NonNegativeFloat = 0.0
    warmup: float = Field(0.1, ge=0, lt=1)
    micro_batch_tokens: PositiveInt = 4096
    gradient_checkpointing: bool = False


class SftConfig(TrainingConfig):
    learning_rate: NonNegativeFloat = 1e-5
    epochs: PositiveFloat = 1
    batch_size: PositiveInt = 16
    warm_start: bool = True
    rationale_weight: NonNegativeFloat = 0.001


class GrpoConfig(TrainingConfig):
    learning_rate: NonNegativeFloat = 1.5e-6
    epochs: PositiveFloat = 1
    batch_size: PositiveInt = 16
    group_size: int = Field(8, ge=2)
    temperature: PositiveFloat = 0.05
    text_temperature: PositiveFloat = 0.6
    kl: NonNegativeFloat = 0.0
    reward: Literal["ledger", "paper"] = "ledger"
    scale_advantages: bool = False
    success_reward: float = 5.0
    level_penalties: list[float] = [0.2, 0.5, 1.0]
    format_penalty: float = 1.0


class BaselineConfig(Section):
    level: str | None = None
    tolerance: Share = 0.01


class EvalConfig(Section):
    points: int = Field(7, ge=2, le=200)
    trials: PositiveInt = 1
    resamples: int = Field(2000, ge=100, le=100_000)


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
    collect: CollectConfig = CollectConfig()
    label: LabelConfig = LabelConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    router: RouterConfig = RouterConfig()
    sft: SftConfig = SftConfig()
    grpo: GrpoConfig = GrpoConfig()
    baseline: BaselineConfig = BaselineConfig()
    eval: EvalConfig = EvalConfig()

    @model_validator(mode="after")
    def _paid_endpoints_have_a_budget(self) -> Self:
        live = {"backbone": self.backbone, "judge": self.judge} if self.env.kind != "recorded" else {}
        for role, endpoint in {**live, "teacher": self.teacher}.items():
            if endpoint and not endpoint.local and self.budget_usd is None:
                raise ValueError(f"the {role} is not on this machine, so say what may be spent: add budget_usd=N")
        return self
