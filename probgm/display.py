"""How a fit shows itself in a notebook."""

from collections.abc import Iterable
from html import escape

import pandas as pd


def notebook_html(paragraphs: Iterable[str], table: pd.DataFrame) -> str:
    text = "".join(f"<p>{escape(paragraph)}</p>" for paragraph in paragraphs)
    return text + table.to_html(max_rows=20, max_cols=12, float_format="{:.3f}".format)
