"""Run the tutorials that show figures, and keep those figures in this folder."""

import re
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib

HERE = Path(__file__).resolve().parent

matplotlib.use("agg")
for page in sorted(HERE.parents[1].glob("tutorials/*.md")):
    text = page.read_text("utf-8")
    if shown := re.findall(r"\(\.\./docs/images/(.+?)\)", text):
        with TemporaryDirectory() as folder, chdir(folder):
            exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)), {})
            for name in shown:
                shutil.copy(name, HERE)
