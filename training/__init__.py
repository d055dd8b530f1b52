"""SFT and GRPO on TRL's trainers."""

from effort_router.core.numerics import configure_numerics

configure_numerics()  # under `accelerate launch`, this is the only code that runs before torch is imported
