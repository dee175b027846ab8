"""Runs the examples of the manual: on each page, its `python` blocks and its `sh` blocks."""

import os
import re
import sys
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, run


@pytest.mark.parametrize(
    ("page", "language"), [("blas", "sh"), ("python", "python"), ("clusters", "python")]
)
def test_the_examples_run(daemon, tmp_path, page, language):
    text = (ROOT / f"docs/{page}.md").read_text()
    blocks = re.findall(rf"(?<!<!-- needs a GPU -->\n)^```{language}\n(.*?)^```", text, re.M | re.S)
    assert blocks
    script = tmp_path / "examples"
    script.write_text("\n".join(blocks))
    path = os.pathsep.join(map(str, [BUILD / "bin", Path(sys.executable).parent, os.defpath]))
    interpreter = ["sh", "-e"] if language == "sh" else [sys.executable]

    before = daemon.completed()
    run(*interpreter, script, env={**daemon.env, "PATH": path}, cwd=tmp_path)
    assert daemon.completed() > before
