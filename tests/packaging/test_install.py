"""Installing into an empty environment, and running the examples outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=["wheel", "git"])
def source(request, tmp_path):
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path / "dist", ROOT], check=True)
    return next((tmp_path / "dist").glob("*.whl")).as_uri()


def test_a_clean_install(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    python = tmp_path / "venv" / "bin" / "python"
    environment = {**os.environ, "MONGODB_URI": "", "TMPDIR": str(tmp_path)}
    options = {"cwd": tmp_path, "text": True, "env": environment}

    def run(*arguments, check=True):
        return subprocess.run([python, *arguments], capture_output=True, check=check, **options)

    run("-m", "pip", "install", f"mongoengine-tracking @ {source}")
    listed = json.loads(run("-m", "pip", "list", "--format=json").stdout)
    installed = {package["name"].lower().replace("_", "-") for package in listed}
    theirs = {"pip", "setuptools", "dnspython", "six", "tzdata"}  # The venv's, and dependencies'.
    assert installed - theirs == {
        "mongoengine-tracking",
        "mongoengine",
        "pymongo",
        "python-dateutil",
        "pytz",
    }
    run("-W", "error", "-c", "import mongoengine_tracking.events")
    assert (
        "mongoengine-tracking[web]"
        in run("-c", "import mongoengine_tracking.web", check=False).stderr
    )

    run("-m", "pip", "install", f"mongoengine-tracking[demo] @ {source}")
    assert "/home in Asia/Kolkata" in run("examples/quickstart.py").stdout
    command = [python, "examples/dashboard.py", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            for path, text in (("stats/", b"/pricing"), ("stats/dashboard.css", b"--accent")):
                with urlopen(url + path) as response:
                    assert text in response.read()
        finally:
            server.terminate()
