"""The examples in the manual run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/reference.md"})]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name
)
def test_examples_run(page, example_files):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if not code.startswith("make"):
            runner = ["bash", "-e", "-o", "pipefail"] if language == "sh" else [sys.executable]
            done = subprocess.run([*runner, "-c", code], env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists()
