"""Settings of the router, its training and its operating point."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from effort_router.core.config.base import Section, Share
from effort_router.core.ledger import Price


class SplitConfig(Section):
    validation: Share = 0.2
    test: Share = 0.2
    by_group: bool = False

    @model_validator(mode="after")
    def _leaves_training_tasks(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no tasks to train on")
        return self


class ObjectiveConfig(Section):
    target: Literal["utility", "label"] = "utility"
    cost_weight: PositiveFloat | None = None
    step_weight: PositiveFloat | None = None


class ViewConfig(Section):
    kind: Literal["focused", "append", "tail"] = "focused"
    window: int = Field(4096, le=32768)
    task_tokens: int = Field(512, ge=16)
    action_tokens: int = Field(64, ge=16)
    observation_tokens: int = Field(192, ge=16)
    glance_tokens: int | None = Field(64, ge=16)
    tail_characters: PositiveInt = 8000

    @model_validator(mode="after")
    def _window_holds_the_task_and_two_steps(self) -> Self:
        least = self.task_tokens + 2 * (self.action_tokens + self.observation_tokens) + 64
        if self.window < least:
            raise ValueError(f"window must hold the task and two steps: at least {least} tokens")
        return self

    @property
    def glance(self) -> int | None:
        """How much of an observation is read before `more`. None where there is never more to read."""
        shorter = self.kind != "tail" and self.glance_tokens and self.glance_tokens < self.observation_tokens
        return self.glance_tokens if shorter else None


class RationaleMode(StrEnum):
    """When the router writes its rationale, if it learns to write one."""

    BEFORE = "before"
    AFTER = "after"
    NONE = "none"

    @property
    def is_written(self) -> bool:
        return self is not RationaleMode.NONE

    @property
    def comes_first(self) -> bool:
        """Then it is part of every decision, and is paid for."""
        return self is RationaleMode.BEFORE


class RouterConfig(Section):
    base: str = "Qwen/Qwen3-1.7B"
    layers: PositiveInt | Literal["auto"] | None = None
    pooling: bool = False
    drafts: bool = True
    cost_range: bool = True
    lora_rank: PositiveInt | None = None
    train_embeddings: bool = True
    rationale: RationaleMode = RationaleMode.AFTER
    rationale_tokens: PositiveInt = 160
    view: ViewConfig = ViewConfig()
    price: Price | None = None


class TrainingConfig(Section):
    learning_rate: NonNegativeFloat
    weight_decay: NonNegativeFloat = 0.0
    warmup: float = Field(0.1, ge=0, lt=1)
    micro_batch_tokens: PositiveInt = 4096
    gradient_checkpointing: bool = False
    bfloat16: bool = True
    checkpoint_minutes: NonNegativeFloat = 10
    report_to: Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)] = []


class SftConfig(TrainingConfig):
    learning_rate: NonNegativeFloat = 1e-5
    epochs: NonNegativeFloat = 1
    batch_size: PositiveInt = 16
    warm_start: bool = True
    rationale_weight: NonNegativeFloat = 0.001


class TaskFilterConfig(Section):
    rollouts: int = Field(8, ge=2)
    always_solved: float = Field(0.3, ge=0, le=1)


class VllmConfig(Section):
    url: str = Field(pattern=r"^https?://[^/@?#\s]+/?$")
    group_port: int = Field(51216, ge=1, le=65535)
    timeout: PositiveFloat = 240


class GrpoConfig(TrainingConfig):
    learning_rate: NonNegativeFloat = 1.5e-6
    epochs: NonNegativeFloat = 1
    batch_size: PositiveInt = 16
    directions: PositiveInt | None = None
    group_size: int = Field(8, ge=2)
    rollouts: Literal["live", "replay"] | None = None
    vllm: VllmConfig | None = None
    task_filter: TaskFilterConfig | None = None
    temperature: PositiveFloat | None = None
    text_temperature: PositiveFloat = 0.6
    kl: NonNegativeFloat = 0.0
    reward: Literal["ledger", "paper"] = "ledger"
    scale_advantages: bool = False
    success_reward: float = 5.0
    level_penalties: list[float] = [0.2, 0.5, 1.0]
    normalise_length: bool = True
    format_penalty: float = 1.0


class BaselineConfig(Section):
    level: str | None = None
    tolerance: Share = 0.01
    usd_per_task: PositiveFloat | None = None
    tasks_per_month: PositiveInt | None = None
