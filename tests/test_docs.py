"""The command reference, the docs' commands and links, and shell completion."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from appliance.cli.main import main
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_command_reference_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/command_reference.py"], text=True)
    assert generated == (ROOT / "docs/commands.md").read_text(), "run scripts/command_reference.py > docs/commands.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_names_only_commands_options_and_files_that_exist(page):
    text = page.read_text()
    for name, rest in re.findall(r"^ {4}appliance (\w+)([^#\n]*)", text, re.MULTILINE):
        assert set(re.findall(r"--[\w-]+", rest)) <= {each for p in main.commands[name].params for each in p.opts}
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        assert (linked := page.parent / target if target else page).exists()
        assert not anchor or re.search(rf"^#+ {anchor.replace('-', '.')}$", linked.read_text(), re.I | re.M)


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["lead"], ["leaderboard"]),
        (["battle", "--dry"], ["--dry-run"]),
        (["pull", "smollm2-3"], ["smollm2-360m"]),
        (["inspect", "smollm2-3"], ["smollm2-360m:q4_0"]),
        (["inspect", "smollm2-360m", ":"], ["q4_0"]),
        (["speed", "smollm2-360m", ":", "q4_0", "smollm2-135m", ":", "q8"], ["q8_0"]),
    ],
)
def test_bash_completes_commands_options_and_names(words, offered):
    shutil.copy(ROOT / "models.lock", ".")
    script = f"""eval "$(appliance completion bash)"
        COMP_WORDS=(appliance {shlex.join(words)}); COMP_CWORD={len(words)}
        _appliance_completion appliance; echo "${{COMPREPLY[@]}}" """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True).split() == offered
