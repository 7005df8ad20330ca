"""What `explain`, `profile` and `bench` give. Each prints, and draws itself in a notebook."""

import html
import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class _Report:
    text: str
    json: str
    """As the command's `--json`."""

    def __repr__(self) -> str:
        return self.text

    @property
    def data(self) -> dict[str, Any]:
        """The JSON, parsed."""
        parsed: dict[str, Any] = json.loads(self.json)
        return parsed

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.text)}</pre>"


@dataclass(frozen=True, repr=False)
class Explanation(_Report):
    """Each launched task, with its provider and its rivals."""

    source: str
    """The generated code."""

    def _repr_html_(self) -> str:
        heading, *lines = self.text.splitlines()
        rows = []
        for line in map(html.escape, lines):
            is_rival = line.lstrip().startswith("not ")
            style = "opacity:.65" if is_rival else "font-weight:600"
            rows.append(f'<div style="white-space:pre-wrap;{style}">{line}</div>')
        rows.append(
            f"<details><summary>Source</summary><pre>{html.escape(self.source)}</pre></details>"
        )
        return f'<div style="font-family:monospace">{html.escape(heading)}{"".join(rows)}</div>'


@dataclass(frozen=True, repr=False)
class Profile(_Report):
    """Each task's time, against the device's limits."""

    chrome_trace: str
    """A timeline for Perfetto."""


@dataclass(frozen=True, repr=False)
class Benchmark(_Report):
    """Each provider's error and time, against the JIT's."""

    page: str
    """As the command's `--html`."""

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        style = "width:100%;height:42em;border:0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'
