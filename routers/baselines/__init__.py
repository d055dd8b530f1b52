"""The routers that the learned one is compared with, under their names in `routers=[…]`."""

from effort_router.routers.baselines import simple
from effort_router.routers.baselines.eom.fitting import EOM
from effort_router.routers.baselines.interface import Baseline
from effort_router.routers.baselines.sale.fitting import SALE
from effort_router.routers.baselines.tfidf import TFIDF

BASELINES: dict[str, Baseline] = {
    "random": simple.RANDOM,
    "rule": simple.RULE,
    "tfidf": TFIDF,
    "prompted": simple.PROMPTED,
    "untrained": simple.UNTRAINED,
    "sale": SALE,
    "eom": EOM,
    "oracle": simple.ORACLE,
}
