"""Runs the code blocks of each page in order, as a reader would."""

import importlib.util
import os
import re
import shutil
from contextlib import closing

import pytest
from pages import PAGES, blocks, transcript
from reader import Reader
from support import need


def available(name):
    if name == "docker":
        return shutil.which("docker") and os.environ.get("BASE_IMAGE")
    return shutil.which(name) or importlib.util.find_spec(name)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", [page for page in PAGES if any(block.runs for block in blocks(page))])
def test_page(page, tmp_path):
    with closing(Reader(tmp_path)) as reader:
        for block in filter(lambda block: block.runs, blocks(page)):
            place = f"{page}, line {block.line}"
            for name in block.needs:
                need(available(name), f"{place} needs {name}")
            if block.language == "console":
                for command, pattern, expected in transcript(block.code):
                    status, output = reader.run("sh", f"set +e +o pipefail\n{command}")
                    as_shown = status == expected and re.fullmatch(pattern, output.strip(), re.DOTALL)
                    assert as_shown, f"{place}\n$ {command}\n{output}[exit {status}]"
            else:
                status, output = reader.run(
                    block.language, "set -eo pipefail\n" * (block.language == "sh") + block.code
                )
                assert status == 0, f"{place}\n{block.code}\n{output}"


@pytest.mark.parametrize(
    ("language", "code"),
    [("sh", "set -e\nfalse\ntrue"), ("python", "assert x.ndim == 5"), ("pycon", ">>> 1 + 1\n3\n")],
)
def test_the_reader_notices_a_failure(language, code, tmp_path):
    with closing(Reader(tmp_path)) as reader:
        assert reader.run(language, code)[0] != 0
