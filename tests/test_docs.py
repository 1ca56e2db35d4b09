"""The manual's `python` and `bash` blocks run, page by page. Long jobs are marked `sh`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    text, names, printed = page.read_text(encoding="utf-8"), {"__name__": "manual"}, ""
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for language, code in re.findall(r"^```(python|bash)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        else:
            printed += subprocess.check_output(["bash", "-ec", code], encoding="utf-8")
    if "python examples/heater.py tclab.csv\n" in text:
        assert "Samples: 600" in printed
