"""A report as HTML, from the template `page.html`. Everything is escaped, so no text can turn into markup."""

import struct
from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from typing import Any

import pandas as pd

from probgm.report.content import Block, Plot, Report, Table

_CSS_PIXELS_PER_DOT = 0.7  # plots are drawn finer than they are shown, for dense screens and print


def render(report: Report, images: Mapping[str, bytes]) -> str:
    """`images` are PNG files by plot name. Plots without one are left out, as is all that is empty."""

    def is_shown(block: Block) -> bool:
        if isinstance(block, Table):
            return not block.frame.empty
        return not isinstance(block, Plot) or block.name in images

    sections = {title: [*filter(is_shown, blocks)] for title, blocks in report.sections.items()}
    return _template().render(
        report=report,
        sections={title: blocks for title, blocks in sections.items() if blocks},
        images={name: _image_attributes(png) for name, png in images.items()},
    )


@cache
def _template() -> Any:
    from jinja2 import Environment, PackageLoader  # not needed for plots or predictions

    loader = PackageLoader("probgm.report", "")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["cell"] = _cell
    environment.tests["table"] = lambda block: isinstance(block, Table)
    return environment.get_template("page.html")


def _image_attributes(png: bytes) -> dict[str, object]:
    width, height = (round(side * _CSS_PIXELS_PER_DOT) for side in struct.unpack_from(">II", png, 16))
    return {"src": f"data:image/png;base64,{b64encode(png).decode()}", "width": width, "height": height}


def _cell(value: object, number_format: str = "") -> str:
    if pd.isna(value) is True:
        return ""
    return format(value, f"z{number_format}") if isinstance(value, float) else str(value)
