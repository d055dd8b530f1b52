"""What all sections of the config share."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from effort_router.core.hub_ids import is_hub_id


def _stays_local(typed: Any) -> Any:
    """`Path` would drop the `./` or the last `/` that shows `./one/two` to be no id on the Hub."""
    if isinstance(typed, str) and str(Path(typed)) != typed and is_hub_id(str(Path(typed))):
        return Path(typed).absolute()
    return typed


Share = Annotated[float, Field(gt=0, lt=1)]
UserPath = Annotated[Path, BeforeValidator(_stays_local), AfterValidator(Path.expanduser)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def one_of(names: Collection[str]) -> AfterValidator:
    """For a setting whose choices are listed elsewhere."""

    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"expected one of {', '.join(map(repr, names))} (got {name!r:.80})")
        return name

    return AfterValidator(check)
