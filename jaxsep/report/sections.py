"""A part of a report: a title, a note, and perhaps a figure and a table."""

import dataclasses
from collections.abc import Iterable

from jaxsep.report import charts
from jaxsep.report.table import Table, aligned
from jaxsep.storage import Storage


@dataclasses.dataclass
class Section:
    name: str  # of its figure's files
    title: str
    note: str
    draw: charts.Draw | None = None
    table: Table | None = None


def write_figures(storage: Storage, sections: Iterable[Section]) -> dict[str, bytes]:
    """Into `figures/`, as SVG and PDF. Returns each SVG by name."""
    drawn = {section.name: charts.render(section.draw) for section in sections if section.draw}
    for name, files in drawn.items():
        for extension, content in files.items():
            storage.write(f"figures/{name}.{extension}", content)
    return {name: files["svg"] for name, files in drawn.items()}


def as_text(sections: Iterable[Section]) -> str:
    return "\n".join(f"{x.title}\n\n{aligned(x.table)}\n" for x in sections if x.table)
