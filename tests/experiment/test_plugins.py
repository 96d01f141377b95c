"""Loading plug-ins and the user modules that they import, and invalidating their stored jobs."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
from generated import POPULARITY_PLUGIN_TEMPLATE

from tagrec_cli.experiment import plugins

PLUGIN_PATH = "user/signed.py"


@pytest.fixture(autouse=True)
def isolated_plugins(monkeypatch):
    """Enable the bytecode cache, as users have it, and unload the plug-ins after the test."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    plugins.load_plugins([])


def write_files(contents):
    """Write each file with the same modification time, as for edits within one second."""
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        os.utime(name, (1_600_000_000, 1_600_000_000))


def load_plugin(top_level_code, helper_code):
    """Load a plug-in with the sibling module `helper`, and return the plug-in's module."""
    plugin_code = POPULARITY_PLUGIN_TEMPLATE.format(top=top_level_code, inside="pass")
    write_files({PLUGIN_PATH: plugin_code, "user/helper.py": helper_code})
    plugins.load_plugins([Path(PLUGIN_PATH)])
    return sys.modules["tagrec_plugin_signed"]


@pytest.mark.parametrize(
    ("top_level_code", "function_code", "edited_path"),
    [
        ("from helper import SIGN", "pass", "user/helper.py"),
        ("", "from helper import SIGN", "user/helper.py"),
        ("from indirect import SIGN", "pass", "user/outer/inner/helper.py"),
        ("import importlib", "SIGN = importlib.import_module('helper').SIGN", "user/helper.py"),
        ("import sys; sys.path.append('other')", "from helper import SIGN", "other/helper.py"),
        ("SIGN = __import__('hel' + str('per')).SIGN", "pass", "user/helper.py"),
    ],
)
def test_an_edit_of_an_imported_module_makes_jobs_stale(
    config, tagrec, top_level_code, function_code, edited_path
):
    config_path = config(models=["signed"], split={"repeats": 1})
    arguments = ("train", "--config", config_path, "--plugin", PLUGIN_PATH)
    write_files(
        {
            PLUGIN_PATH: POPULARITY_PLUGIN_TEMPLATE.format(
                top=top_level_code, inside=function_code
            ),
            edited_path: "SIGN = +1",
            "user/indirect.py": "from outer.inner.helper import SIGN",
        }
    )
    original_output = tagrec(*arguments).out

    write_files({"user/unrelated.py": ""})
    assert "reused 1" in tagrec(*arguments).err

    write_files({edited_path: "SIGN = -1"})
    result = tagrec(*arguments)
    assert "reused 0" in result.err
    assert result.out != original_output


def test_an_edit_during_a_run_does_not_affect_an_import_inside_a_function():
    module = load_plugin("def get_sign():\n    import helper\n    return helper.SIGN", "SIGN = 1")
    write_files({"user/helper.py": "SIGN = -1"})
    assert module.get_sign() == 1


def test_modules_have_the_paths_of_their_source_files():
    module = load_plugin("import helper", "")
    assert Path(module.__file__) == Path(PLUGIN_PATH).resolve()
    assert Path(module.helper.__file__) == Path("user/helper.py").resolve()


def test_a_pickled_snapshot_runs_without_the_source_files():
    helper_code = (
        "import functools, threading\n"
        "lock = threading.Lock()\n"
        "get_sign = functools.cache(lambda: -1)\n"
    )
    load_plugin("def get_sign():\n    import helper\n    return helper.get_sign()", helper_code)
    payload = pickle.dumps(plugins.active_snapshot)
    plugins.load_plugins([])
    shutil.rmtree("user")
    plugins.activate_snapshot(pickle.loads(payload))
    assert sys.modules["tagrec_plugin_signed"].get_sign() == -1


@pytest.mark.parametrize(
    ("top_level_code", "helper_code", "expected"),
    [
        ("import helper", "\n1 / 0", "helper.py, line 2: ZeroDivisionError"),
        ("import helper", "def (", "helper.py, line 1: invalid syntax"),
        ("import absent", "", "signed.py, line 3: ModuleNotFoundError: No module named 'absent'"),
        ("raise SystemExit", "", "SystemExit"),
        ("import yaml", "", "Rename"),
    ],
)
def test_a_load_error_names_its_location_and_cause(tagrec, top_level_code, helper_code, expected):
    write_files(
        {
            PLUGIN_PATH: POPULARITY_PLUGIN_TEMPLATE.format(top=top_level_code, inside="pass"),
            "user/helper.py": helper_code,
            "user/yaml.py": "",
        }
    )
    assert expected in tagrec("info", "--plugin", PLUGIN_PATH, status=2).err
