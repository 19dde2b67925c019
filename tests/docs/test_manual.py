import re
from urllib.parse import unquote, urlsplit

import pytest
import typer

from tests.docs.examples import run_examples
from tests.docs.pages import MANUAL, ROOT, anchors, links, page_name
from tuner.cli.app import COMMANDS, _app

LINKED = [*MANUAL, *sorted((ROOT / "results").rglob("*.md"))]


def broken_links(page):
    for link in links(page):
        parts = urlsplit(link)
        target = page.parent / unquote(parts.path) if parts.path else page
        has_anchors = parts.fragment and target.suffix == ".md"
        if not parts.scheme and (
            not target.exists() or (has_anchors and unquote(parts.fragment) not in anchors(target))
        ):
            yield link


def commands(command, path=()):
    yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*path, name))


@pytest.mark.parametrize("page", MANUAL, ids=page_name)
def test_examples_run(page, tmp_path):
    if failure := run_examples(page, tmp_path):
        pytest.fail(failure, pytrace=False)


@pytest.mark.parametrize("page", LINKED, ids=page_name)
def test_links_lead_somewhere(page):
    broken = list(broken_links(page))
    assert not broken, ", ".join(broken)


def test_the_readme_leads_to_every_page():
    reached = {(ROOT / urlsplit(link).path).resolve() for link in links(MANUAL[0])}
    missing = [page_name(page) for page in MANUAL[1:] if page not in reached]
    assert not missing, ", ".join(missing)


def test_every_command_and_flag_is_in_the_manual():
    manual = "\n".join(page.read_text(encoding="utf-8") for page in MANUAL[1:])
    missing = []
    for path, command in commands(typer.main.get_command(_app(COMMANDS))):
        name = " ".join(path)
        if path and not re.search(rf"(sketch-tune |`){name}\b", manual):
            missing.append(name)
        for option in (each for each in command.params if each.opts[0].startswith("-")):
            if not any(re.search(rf"(?<![\w-]){flag}(?![\w-])", manual) for flag in option.opts):
                missing.append(f"{name} {option.opts[0]}")
    assert not missing, ", ".join(missing)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\ntrue\necho a \\\n  b\nfalse | cat\n```", "page.md:5: false | cat"),
        ("```sh\ntrue  # exits 2\n```", "exit status 0, expected 2"),
        ("```python\nassert 1 == 2\n```", "AssertionError"),
        ("```sketch\nsketch broken {\n```", "exit status 2"),
        ("```sh\nsketch-tune relu --trials 4\n```", "--workers 0"),
        ("```sh\npip install .\n```", "console"),
        ("```bash\ntrue\n```", "mark this block"),
        ('```toml title="a/b.toml"\nx = 1\n```\n```sh\ngrep -q "x = 2" a/b.toml\n```', "exit status 1"),
    ],
)
def test_a_bad_example_is_caught(text, complaint, tmp_path):
    (tmp_path / "page.md").write_text(text)
    assert complaint in run_examples(tmp_path / "page.md", tmp_path)


def test_a_bad_link_is_caught(tmp_path):
    good = "[a](#the-tune-command) [b](page.md#the-tune-command-1) [c](https://example.org) `[d](code)`"
    bad = '[e](#nowhere) ![f](lost.png) <img src="gone.png">'
    (tmp_path / "page.md").write_text(f"# The `tune` command\n## The tune command!\n{good} {bad}")
    assert list(broken_links(tmp_path / "page.md")) == ["#nowhere", "lost.png", "gone.png"]
