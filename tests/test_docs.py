"""The manual's code and the example scripts run as they are written."""

import re
import runpy
from pathlib import Path

import pytest

import fluidshard as fs

ROOT = Path(__file__).parents[1]
PAGES = [
    p for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in p.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert "model" in names


@pytest.mark.parametrize("name", ["vortex", "supernova"])
def test_simulations(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "simulations" / f"{name}.py"))
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000


def test_the_batch_simulation_stops_and_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_END_TIME", "1")
    with pytest.raises(SystemExit, match="75"):
        runpy.run_path(str(ROOT / "simulations" / "shear_layer.py"))
    assert list(tmp_path.glob("shear_layer/checkpoint*"))


def test_the_api_page_has_every_public_name():
    rows = [
        line.split("|")[1]
        for line in (ROOT / "docs/api.md").read_text().splitlines()
        if "|" in line
    ]
    assert sorted(re.findall(r"`(\w+)`", "".join(rows))) == sorted(fs.__all__)


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page.name, path, anchor)
