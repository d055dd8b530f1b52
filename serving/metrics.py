"""The accounts as Prometheus metrics. No label holds anything that a caller sent."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from effort_router.serving.service import Service

PREFIX = "effort_router_"
TOTALS_OF_AN_ARM = {
    "conversations": "Conversations begun.",
    "requests": "Requests for the served model.",
    "usd": "The backbone's cost in USD, wasted calls included.",
    "wasted_usd": "The cost in USD of replies that no caller saw.",
    "router_usd": "The router's own cost in USD.",
    "unpriced": "Requests whose cost is not wholly known.",
}
TALLIES_OF_AN_ARM = {
    "levels": ("level", "Requests by the level that they were sent at."),
    "decided": ("level", "Requests by the level that the router chose."),
    "drafts": ("result", "Drafts by what became of them."),
}


def registry_of(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    for collector in (_Totals(service), service.accounts.router_seconds, service.accounts.request_seconds):
        registry.register(collector)
    ProcessCollector(registry=registry)
    return registry


class _Totals(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        accounts = self._service.accounts
        events = dict(accounts.requests)
        yield InfoMetricFamily(PREFIX + "router", "The router in use.", {"router": self._service.policy.name or ""})
        yield GaugeMetricFamily(PREFIX + "in_flight", "Requests under way.", events.pop("in_flight"))
        yield _counter("events", "Requests by what happened to them.", "event", events)
        yield _counter("fallbacks", "Requests that did not get the router's level.", "reason", accounts.fallbacks)
        yield _counter("outcomes", "Outcomes posted.", "result", accounts.outcomes)
        yield _counter("reloads", "Attempts to load a new router.", "result", accounts.reloads)
        for name, meaning in TOTALS_OF_AN_ARM.items():
            yield _counter(name, meaning, "arm", {arm: getattr(totals, name) for arm, totals in accounts.arms.items()})
        for name, (label, meaning) in TALLIES_OF_AN_ARM.items():
            family = CounterMetricFamily(PREFIX + name, meaning, labels=["arm", label])
            for arm, totals in accounts.arms.items():
                for value, count in getattr(totals, name).items():
                    family.add_metric([arm, value], count)
            yield family


def _counter(name: str, meaning: str, label: str, counts: Mapping[str, float]) -> Metric:
    family = CounterMetricFamily(PREFIX + name, meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
