"""The README and docs/: snippets run, links lead somewhere, and nothing public is left out."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import femhjb

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def read(page):
    return page.read_text(encoding="utf-8")


def script(page):
    """The page's Python snippets, each on the lines that it has in the page, as tracebacks then tell."""
    text, code = read(page), ""
    for block in FENCE.finditer(text):
        if block[1] == "python":
            code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n")) + block[2]
    return code


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if script(page)])
def test_snippets_run(name, tmp_path):
    (tmp_path / "page.py").write_text(script(PAGES[name]), encoding="utf-8")
    run = subprocess.run(
        [sys.executable, "-X", "utf8", "-W", "error::RuntimeWarning", "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("name", PAGES)
def test_links_and_images_exist(name):
    page, broken = PAGES[name], []
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    for link in re.findall(r'(?:\]\(|\b(?:src|href)=")(?!\w+:)([^\s)"]+)', prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_the_gallery_shows_every_example(name):
    gallery = read(PAGES["gallery.md"])
    assert f"python examples/{name}.py" in gallery
    assert f"(images/{name}.png)" in gallery


def test_the_reference_names_everything_public():
    assert set(femhjb.__all__) <= set(re.findall(r"`(\w+)", read(PAGES["reference.md"])))


@pytest.mark.parametrize("kind", [femhjb.Solution, femhjb.Density, femhjb.Policy])
def test_the_reference_names_every_method(kind):
    section = read(PAGES["reference.md"]).split(f"\n## `{kind.__name__}`\n")[1].split("\n## ")[0]
    assert {name for name in vars(kind) if name[0] != "_"} <= set(re.findall(r"`(\w+)", section))


def test_the_reference_gives_the_true_signatures():
    reference, wrong = read(PAGES["reference.md"]), []
    functions = {name: getattr(femhjb, name) for name in femhjb.__all__}
    members = [*functions.items(), *vars(femhjb.Solution).items(), *vars(femhjb.Density).items()]
    for name, member in [*members, *vars(femhjb.Policy).items()]:
        if f"`{name}(" in reference:
            signature = inspect.signature(member)
            bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
            if (expected := f"`{name}{inspect.Signature(bare)}`") not in reference:
                wrong.append(expected)
    assert not wrong
