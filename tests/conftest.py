"""Fixtures that all tests share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from generated import generate_plays_and_tags

from tagrec_cli import cli, kernels


@pytest.fixture(autouse=True)
def isolated_directories(tmp_path, monkeypatch):
    """Isolate each test from the user's cache and mirror, and from the checkout."""
    monkeypatch.setenv("TAGREC_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TAGREC_MIRROR", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=kernels.VARIANTS)
def variant(request):
    """Each kernel variant in turn."""
    return request.param


@pytest.fixture
def tagrec(capsys):
    """A function that runs a command in this process, and asserts its exit `status`."""

    def run_and_capture(*arguments, status=0):
        actual = cli.run_command([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert actual == status, err
        return SimpleNamespace(out=out, err=err)

    return run_and_capture


@pytest.fixture
def spawn():
    """A function that runs a Python `module` in a subprocess, which is killed after the test."""
    processes = []

    def start_process(*arguments, module="tagrec_cli", **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        process = subprocess.Popen([sys.executable, "-m", module, *map(str, arguments)], **options)
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        with process:  # closes its pipes, and waits
            process.kill()


@pytest.fixture
def certificate(tmp_path):
    """The paths of a self-signed certificate and its key, for a server on loopback."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=tagrec "
        "-keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "cert.pem", tmp_path / "key.pem"


@pytest.fixture
def compile_latex():
    """A function that compiles a document with pdfLaTeX, and returns the log."""
    if not shutil.which("pdflatex"):
        if os.environ.get("REQUIRE_PDFLATEX"):
            pytest.fail("REQUIRE_PDFLATEX is set, but pdflatex is not on PATH")
        pytest.skip("needs pdflatex")

    def compile_document(document):
        Path("paper.tex").write_text(document, encoding="utf-8")
        result = subprocess.run(
            ["pdflatex", "-interaction=batchmode", "paper.tex"], capture_output=True
        )
        log = Path("paper.log").read_text(encoding="utf-8", errors="replace")
        assert result.returncode == 0, log[log.find("\n!") :][:2000]
        return log

    return compile_document


@pytest.fixture
def config(tmp_path):
    """A function that writes a config for small interaction and tag files, and returns its path."""
    plays, tags = generate_plays_and_tags()
    plays.to_csv(tmp_path / "plays.csv", index=False)
    tags.to_csv(tmp_path / "tags.csv", index=False)

    def write_config(**sections):
        content = {
            "data": {
                "interactions": {
                    "path": "plays.csv",
                    "user": "user",
                    "item": "item",
                    "value": "value",
                },
                "tags": {"path": "tags.csv", "user": "user", "item": "item", "tag": "tag"},
            },
            "split": {"repeats": 2},
            "models": ["pop", {"model": "bprt", "factors": 4, "epochs": 30, "learning_rate": 0.05}],
            "metrics": ["ndcg@5", "auc"],
        }
        path = tmp_path / "small.yaml"
        path.write_text(yaml.safe_dump(content | sections, sort_keys=False), encoding="utf-8")
        return path

    return write_config
