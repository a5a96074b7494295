"""Calls the installed commands as a user's shell would."""

import json
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def call(program, *arguments, cwd=None, env=None, expect=0):
    done = subprocess.run(
        [BIN / program, *map(str, arguments)],
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert done.returncode == expect, done.stdout
    return done.stdout


def rankline(*arguments, **options):
    output = call("rankline", *arguments, **options)
    assert "Traceback" not in output
    return output


def status(directory, **options):
    return json.loads(rankline("status", "--json", cwd=directory, **options))


def edit(path, **sections):
    """Replaces whole sections of a project file."""
    import yaml

    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | sections, sort_keys=False))
