"""A report as HTML. The page is built as a tree, so no text can turn into markup."""

import struct
from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

import pandas as pd

from probgm.report.content import Block, Plot, Report, Table

_MOST_ROWS, _VISIBLE_ROWS = 200, 20
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CSS_PIXELS_PER_DOT = 0.7  # plots are drawn finer than they are shown, for dense screens and print


def render(report: Report, images: Mapping[str, bytes]) -> str:
    """`images` are PNG files by plot name. A plot without one is left out."""
    page = Element("html", lang="en")
    head = SubElement(page, "head")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", report.title)
    _add(head, "style", files("probgm.report").joinpath("style.css").read_text(encoding="utf-8"))
    body = SubElement(page, "body")
    _add(body, "h1", report.title)
    contents = SubElement(body, "nav")

    def section(title: str) -> Element:
        anchor = title.lower().replace(" ", "-")
        _add(contents, "a", title, href=f"#{anchor}")
        element = SubElement(body, "section", id=anchor)
        _add(element, "h2", title)
        return element

    findings = section("What was found")
    _add_list(findings, report.findings)
    if report.notes:
        notes = SubElement(findings, "aside")
        _add(notes, "h3", "Before relying on this")
        _add_list(notes, report.notes)
    for title, blocks in report.sections.items():
        if shown := [block for block in blocks if not isinstance(block, Plot) or block.name in images]:
            parent = section(title)
            for block in shown:
                _add_block(parent, block, images)
    settings = SubElement(section("Settings"), "dl")
    for name, value in report.settings.items():
        _add(settings, "dt", name)
        _add(settings, "dd", value)
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _add(parent: Element, tag: str, text: str, **attributes: str) -> Element:
    element = SubElement(parent, tag, attributes)
    element.text, element.tail = text, "\n"
    return element


def _add_list(parent: Element, items: list[str]) -> None:
    bullets = SubElement(parent, "ul")
    for item in items:
        _add(bullets, "li", item)


def _add_block(parent: Element, block: Block, images: Mapping[str, bytes]) -> None:
    match block:
        case str():
            _add(parent, "p", block)
        case Table():
            _add_table(parent, block)
        case Plot():
            _add_image(parent, images[block.name], block.caption)


def _add_image(parent: Element, png: bytes, caption: str) -> None:
    width, height = (str(round(side * _CSS_PIXELS_PER_DOT)) for side in struct.unpack_from(">II", png, 16))
    figure = SubElement(parent, "figure")
    source = f"data:image/png;base64,{b64encode(png).decode()}"
    SubElement(figure, "img", src=source, alt=caption, width=width, height=height, tabindex="0")
    _add(figure, "figcaption", caption)


def _add_table(parent: Element, table: Table) -> None:
    frame = table.frame.head(_MOST_ROWS)
    if frame.empty:
        return
    cut = f" Scroll for all {len(frame)} rows." if len(frame) > _VISIBLE_ROWS else ""
    if len(frame) < len(table.frame):
        cut = f" The first {len(frame)} of {len(table.frame):,} rows."
    figure = SubElement(parent, "figure")
    _add(figure, "figcaption", table.caption + cut)
    kind = "table long" if len(frame) > _VISIBLE_ROWS else "table"
    element = SubElement(SubElement(figure, "div", {"class": kind, "tabindex": "0"}), "table")
    styles = [{"class": "number"} if dtype.kind in "iuf" else {} for dtype in frame.dtypes]
    header = SubElement(SubElement(element, "thead"), "tr")
    _add(header, "th", "" if frame.index.name is None else str(frame.index.name), scope="col")
    for name, style in zip(frame.columns, styles, strict=True):
        _add(header, "th", str(name), scope="col", **style)
    rows = SubElement(element, "tbody")
    for name, *cells in frame.itertuples(name=None):
        row = SubElement(rows, "tr")
        _add(row, "th", str(name), scope="row")
        for cell, style in zip(cells, styles, strict=True):
            _add(row, "td", _cell(cell, table.number_format), **style)


def _cell(value: object, number_format: str) -> str:
    if pd.isna(value) is True:
        return ""
    return format(value, f"z{number_format}") if isinstance(value, float) else str(value)
