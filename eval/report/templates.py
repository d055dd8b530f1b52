"""Filling in a page. `parts.html` has the style, the plots and the tables that all pages share."""

import base64
from typing import Any

import jinja2


def render(template: str, **values: Any) -> str:
    """`template` is a path within `eval/`."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("effort_router.eval", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.globals["data_url"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return pages.get_template(template).render(values).encode(errors="replace").decode()
