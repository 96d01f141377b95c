import subprocess
import sys
from pathlib import Path

import pytest

from tagrec_cli.support import files

KILLED_WRITER = """
import os, pathlib, sys
from tagrec_cli.support.files import open_atomic
with open_atomic(pathlib.Path(sys.argv[1])) as file:
    file.write(b"half")
    os._exit(1)
"""


def test_next_write_removes_only_the_partial_files_of_killed_writers(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, "cache/first"])
    assert len(list(Path("cache").glob(".*.partial"))) == 1
    Path("cache/.mine.partial").touch()
    files.write_text(Path("cache/second"), "complete")
    assert sorted(path.name for path in Path("cache").iterdir()) == [".mine.partial", "second"]


def test_partial_file_of_a_running_writer_is_not_removed(tmp_path):
    with files.open_atomic(tmp_path / "slow") as file:
        file.write(b"complete")
        files.remove_abandoned_files(tmp_path)
    assert (tmp_path / "slow").read_bytes() == b"complete"


@pytest.mark.parametrize(
    "text", ["=1+1", "'=1+1", "''@a", " +1", "\tx", "'plain", "-5", "'-5", "-a", ""]
)
def test_escaped_text_is_not_a_formula_and_round_trips(text):
    cell = files.escape_spreadsheet_text(text)
    assert files.unescape_spreadsheet_text(cell) == text
    assert cell == "-5" or not cell.lstrip().startswith(("=", "+", "-", "@"))
