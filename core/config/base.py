"""What all sections of the config share."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Share = Annotated[float, Field(gt=0, lt=1)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def one_of(names: Collection[str]) -> AfterValidator:
    """For a setting whose choices are listed elsewhere."""

    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"expected one of {', '.join(map(repr, names))} (got {name!r:.80})")
        return name

    return AfterValidator(check)
