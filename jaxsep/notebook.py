"""Tables for a notebook's cell. All text stays text."""

import html
from collections.abc import Sequence


def as_html(caption: str, table: Sequence[Sequence[object]]) -> str:
    """Returns a paragraph, and a table whose first row is its header."""

    def line(cells: Sequence[object], tag: str) -> str:
        inner = (f'<{tag} style="text-align:left">{html.escape(str(x))}</{tag}>' for x in cells)
        return f"<tr>{''.join(inner)}</tr>"

    lines = "".join(line(cells, "td" if n else "th") for n, cells in enumerate(table))
    # These classes keep MathJax from reading what lies between two dollar signs.
    ignored = 'class="tex2jax_ignore mathjax_ignore"'
    return f"<div {ignored}><p>{html.escape(caption)}</p><table>{lines}</table></div>"
