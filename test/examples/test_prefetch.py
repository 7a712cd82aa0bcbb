from pathlib import Path

import pytest
from support import run_python

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_docs_show_the_races_of_the_example_and_the_mend():
    source = f"""
        import os, runpy, sys, torch, torch_ampdev
        os.chdir({str(ROOT)!r})
        for sys.argv[1:] in ([], ["--mended"]):
            runpy.run_path("examples/prefetch.py")
    """
    result = run_python(source, AMPDEV_AS_CUDA="1")
    assert result.stdout.split() == ["111.0", "111.0"]
    reports = [text.splitlines()[:4] for text in result.stderr.split("HazardWarning: ")[1:]]
    assert len(reports) == 2
    for report in reports:
        assert "\n".join(report) in (ROOT / "docs/races.md").read_text()
