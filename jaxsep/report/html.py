"""HTML pages that need no other file, no script and no network. All text is escaped."""

import base64
import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2


class Cluster(NamedTuple):
    size: int
    first: int  # among the samples
    texts: list[str]  # each once


def render(template: str, drawings: Mapping[str, bytes], **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxsep.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    figures = {name: base64.b64encode(svg).decode() for name, svg in drawings.items()}
    return templates.get_template(template).render(figures=figures, **values)


def clusters(samples: Sequence[str], ids: list[int]) -> list[Cluster]:
    """The largest first."""
    return [
        Cluster(
            size,
            ids.index(own),
            list(dict.fromkeys(x for x, n in zip(samples, ids, strict=True) if n == own)),
        )
        for own, size in collections.Counter(ids).most_common()
    ]
