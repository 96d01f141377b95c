"""Importing the package from the directory of a clone."""

import importlib.util
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import tagrec_cli

PACKAGE = Path(tagrec_cli.__file__).parent
PRINT_LOCATIONS = """
import tagrec_cli.kernels.cpu
from tagrec_cli.support import errors
for module in tagrec_cli, tagrec_cli.kernels.cpu, errors:
    print(module.__file__)
"""


def copy_package(directory, has_kernels):
    excluded = ["__pycache__"] if has_kernels else ["__pycache__", f"*{EXTENSION_SUFFIXES[-1]}"]
    shutil.copytree(PACKAGE, directory / "tagrec_cli", ignore=shutil.ignore_patterns(*excluded))
    return directory


def run_python(*arguments, working_directory, search_path=()):
    """Run Python without site-packages, so that it finds only the packages in `search_path`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, search_path))}
    command = [sys.executable, "-S", *arguments]
    return subprocess.run(
        command, cwd=working_directory, env=environment, capture_output=True, text=True
    )


def assert_imported_from(result, directory):
    assert result.returncode == 0, result.stderr
    paths = [Path(line) for line in result.stdout.splitlines()]
    assert len(paths) == 3
    assert all(path.is_relative_to(directory) for path in paths)


@pytest.fixture
def clone(tmp_path):
    return copy_package(tmp_path / "clone", has_kernels=False)


@pytest.fixture
def installation(tmp_path):
    return copy_package(tmp_path / "site-packages", has_kernels=True)


def test_a_clone_imports_every_module_from_the_installed_package(clone, installation):
    result = run_python(
        "-c", PRINT_LOCATIONS, working_directory=clone, search_path=[clone, installation]
    )
    assert_imported_from(result, installation)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-m", "tagrec_cli", "info"], "Bundled configs"),
        (["-c", "from tagrec_cli import fit; print(fit)"], "<function fit"),
    ],
)
def test_the_command_and_the_api_work_in_a_clone(clone, installation, arguments, expected):
    result = run_python(
        *arguments, working_directory=clone, search_path=[installation, *site.getsitepackages()]
    )
    assert expected in result.stdout, result.stderr


def test_a_source_tree_with_kernels_imports_itself(tmp_path, installation):
    source_tree = copy_package(tmp_path / "built", has_kernels=True)
    result = run_python(
        "-c", PRINT_LOCATIONS, working_directory=source_tree, search_path=[installation]
    )
    assert_imported_from(result, source_tree)


@pytest.mark.parametrize("arguments", [["-c", "import tagrec_cli"], ["-m", "tagrec_cli"]])
def test_a_clone_without_an_installation_names_the_cause(clone, arguments):
    result = run_python(*arguments, working_directory=clone)
    assert result.returncode == 1
    assert "has no compiled kernels" in result.stderr
    assert f"Run `pip install .` in {clone}" in result.stderr


@pytest.mark.skipif(not importlib.util.find_spec("mesonpy"), reason="needs meson-python")
def test_an_editable_install_imports_the_clone(clone, tmp_path, monkeypatch):
    """The build copies two compiled modules, because compiling them would take minutes."""
    (clone / "pyproject.toml").write_text("[project]\nname = 'tagrec'\nversion = '0'\n")
    build_lines = [
        "project('tagrec')",
        "directory = import('python').find_installation(pure: false).get_install_dir()",
        "install_subdir('tagrec_cli', install_dir: directory, install_tag: 'python-runtime')",
    ]
    for name in "cpu", "memoryviews":
        module = PACKAGE / "kernels" / f"{name}{EXTENSION_SUFFIXES[0]}"
        build_lines.append(
            f"configure_file(input: '{module.as_posix()}', output: '{module.name}', copy: true, "
            "install_dir: directory / 'tagrec_cli/kernels', install_tag: 'python-runtime')"
        )
    (clone / "meson.build").write_text("\n".join(build_lines))
    scripts_directory = sysconfig.get_path("scripts")  # contains meson and ninja
    monkeypatch.setenv("PATH", scripts_directory, prepend=os.pathsep)
    build_command = [sys.executable, "-c", "import mesonpy; mesonpy.build_editable('.')"]
    subprocess.run(build_command, cwd=clone, check=True)
    with zipfile.ZipFile(next(clone.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "editable")

    code = f"import site; site.addsitedir({str(tmp_path / 'editable')!r}){PRINT_LOCATIONS}"
    assert_imported_from(run_python("-c", code, working_directory=clone), clone)


def test_imports_point_down_the_layers():
    layers = ["support", "kernels", "data", "io", "datasets", "retrieval", "models"]
    layers += ["evaluation", "serving", "experiment", "reporting", "api", "cli"]
    package = Path(tagrec_cli.__file__).parent
    upward_imports = {
        (path.relative_to(package).as_posix(), imported_layer)
        for index, layer in enumerate(layers)
        for path in (package / layer).rglob("*.py")
        for imported_layer in re.findall(r"from tagrec_cli\.(\w+)", path.read_text())
        if layers.index(imported_layer) > index
    }
    # A split's cutoff is parsed like a timestamp in a table.
    assert upward_imports == {("data/split_spec.py", "io")}
