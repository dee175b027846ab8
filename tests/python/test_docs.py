"""Runs the examples of the manual: on each page, its `python`, `sh` or `c` blocks.

A comment before a block says what it needs, and leaves it to a test that has that.
"""

import os
import re
import sys
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, run


@pytest.mark.parametrize(
    ("page", "language"),
    [
        ("blas", "sh"),
        ("python", "python"),
        ("clusters", "python"),
        ("packed", "python"),
    ],
)
def test_the_examples_run(daemon, tmp_path, page, language):
    text = (ROOT / f"docs/{page}.md").read_text()
    blocks = re.findall(rf"(?<!-->\n)^```{language}\n(.*?)^```", text, re.M | re.S)
    assert blocks
    script = tmp_path / "examples"
    script.write_text("\n".join(blocks))
    path = os.pathsep.join(map(str, [BUILD / "bin", Path(sys.executable).parent, os.defpath]))
    interpreter = ["sh", "-e"] if language == "sh" else [sys.executable]

    before = daemon.completed()
    run(*interpreter, script, env={**daemon.env, "PATH": path}, cwd=tmp_path)
    assert daemon.completed() > before


def test_the_c_example_prints_what_it_says(daemon, tmp_path):
    source = re.findall(r"^```c\n(.*?)^```", (ROOT / "docs/c-api.md").read_text(), re.M | re.S)[0]
    (tmp_path / "example.c").write_text(source)
    headers = ["-I", ROOT / "client/lib", "-I", ROOT / "protocol/vocabulary"]
    library = ["-L", BUILD / "lib", f"-Wl,-rpath,{BUILD / 'lib'}", "-lgemmd"]
    run("cc", "-Wall", "-Wextra", "-Werror", "example.c", *headers, *library, cwd=tmp_path)
    printed = run(tmp_path / "a.out", env=daemon.env).stdout
    assert f"// {', '.join(printed.splitlines())}\n" in source
