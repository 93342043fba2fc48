"""What the pages refer to must exist: files, headings, commands, options and extras. This covers what is not run."""

import ast
import re
import subprocess
import tomllib
from itertools import takewhile

import click
import pytest
from pages import PAGES, ROOT, RUNNABLE, anchors, blocks, spans, transcript

import mpc_runtime as mpc
from mpc_runtime.cli.root import root

SHOWN_ONLY = ("text", "toml", "json", "yaml", "csv", "math", "mermaid", "proto", "diff")
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
OPTION = re.compile(r"(?<!\S)--[a-z][\w-]*")
REST = r"([^|;&)#\n]*)"


def shell_code(page):
    for block in blocks(page):
        if block.language == "sh":
            yield block.code
        elif block.language == "console":
            yield "\n".join(command for command, _, _ in transcript(block.code))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for span in spans(page, "link_open", "image"):
        link = span.attrs.get("href") or span.attrs["src"]
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = (ROOT / page).parent / file if file else ROOT / page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page_of_the_manual():
    linked = {span.attrs["href"].partition("#")[0] for span in spans("README.md", "link_open")}
    assert {page for page in PAGES if page.startswith("docs/")} <= linked


def test_the_manual_names_every_command_option_and_public_name():
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))))
    assert set(mpc.__all__) - {"__version__"} <= words
    commands = [root]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert command.name in words
        for option in command.params:
            is_setting = command.name == "party" and option.name in words
            assert isinstance(option, click.Argument) or is_setting or words & set(option.opts), option.opts


def test_ci_runs_the_test_command_of_the_readme():
    command = next(line for block in blocks("README.md") for line in block.code.splitlines() if "pytest" in line)
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()


@pytest.mark.parametrize("page", PAGES)
def test_blocks_name_their_language_and_are_well_formed(page):
    for block in blocks(page):
        is_formula = not block.language and page.startswith("protocols/")
        assert is_formula or block.language in RUNNABLE + SHOWN_ONLY, f"line {block.line}: fence it, with a language"
        if block.language == "python":
            compile(block.code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    subprocess.run(["bash", "-n"], input="\n".join(shell_code(page)), text=True, check=True)


@pytest.mark.parametrize("page", PAGES)
def test_commands_scripts_options_and_extras_exist(page):
    code = "\n".join([*shell_code(page), *(span.content for span in spans(page, "code_inline"))]).replace("\\\n", " ")
    for rest in re.findall(rf"(?:^|[ (]|bin/)mpc-runtime +(?=[a-z]){REST}", code, re.MULTILINE):
        command = root
        for word in takewhile(re.compile("[a-z]").match, rest.split()):
            if isinstance(command, click.Group):
                assert word in command.commands, rest
                command = command.commands[word]
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert set(OPTION.findall(rest)) <= known | {"--help"}, rest
    for script, rest in re.findall(rf"\bpython3? +(?:-m )?((?:benchmarks|examples)[\w/.]*){REST}", code):
        script = script.removesuffix(".py").replace(".", "/")
        assert (ROOT / f"{script}.py").exists() or (ROOT / script / "__main__.py").exists(), script
        # Scripts share their options' definitions with their neighbours.
        sources = "".join(path.read_text() for path in (ROOT / script.split("/")[0]).rglob("*.py"))
        assert all(f'"{option}"' in sources for option in set(OPTION.findall(rest)) - {"--help"}), script + rest
    for extras in re.findall(r"(?:'\.|mpc-runtime)\[([\w,-]+)\]", code):
        assert set(extras.split(",")) <= EXTRAS.keys()
