"""Settings of the benchmark environments and of users' own."""

from effort_router.core.config.base import Section


class TauConfig(Section):
    """τ-bench."""


class SearchConfig(Section):
    """Deep research over a corpus."""


class BrowserConfig(Section):
    """BrowserGym."""


class CustomConfig(Section):
    """A user's own environment."""
