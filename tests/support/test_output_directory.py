"""The manifest, lock and commit of an output directory, and the migration of released ones."""

import errno
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tagrec_cli.serving.vector_files import write_vectors
from tagrec_cli.support.errors import InputError, TagrecError
from tagrec_cli.support.files import compute_sha256
from tagrec_cli.support.output_directory import (
    MANIFEST_FILE,
    STATE_DIRECTORY,
    FileGroup,
    OutputDirectory,
)

OUT = Path("out")
MANIFEST_PATH = OUT / STATE_DIRECTORY / MANIFEST_FILE
ARCHIVES = sorted((Path(__file__).parents[1] / "stored").glob("*.zip"))


def commit_files(files, group=FileGroup.REPORT):
    """Commit `files` to `OUT` as the whole content of `group`, and return the removed names."""
    output = OutputDirectory(OUT)
    with output.lock():
        return output.commit(group, files, obsolete=output.list_files(group))


def write_files(files):
    for name, content in files.items():
        (OUT / name).parent.mkdir(parents=True, exist_ok=True)
        (OUT / name).write_bytes(content)


def read_files():
    return {
        path.relative_to(OUT).as_posix(): path.read_bytes()
        for path in OUT.rglob("*")
        if path.is_file() and STATE_DIRECTORY not in path.parts
    }


def test_commit_removes_only_the_unmodified_obsolete_files_of_its_group():
    commit_files({"vectors": b"1"}, FileGroup.VECTORS)
    commit_files({"a": b"1", "sub/b": b"1", "c": b"1"})
    write_files({"c": b"edited", "notes": b"mine"})
    assert commit_files({"a": b"2"}) == ["sub/b"]
    assert read_files() == {"vectors": b"1", "a": b"2", "c": b"edited", "notes": b"mine"}


@pytest.mark.parametrize("name", ["modified", "unlisted"])
def test_conflict_leaves_every_file_unchanged(name):
    commit_files({"a": b"1", "obsolete": b"1", "modified": b"1"})
    write_files({name: b"mine"})
    expected = read_files()
    with pytest.raises(InputError, match=name):
        commit_files({"a": b"2", name: b"2"})
    assert read_files() == expected


def test_unlisted_file_with_the_new_content_is_no_conflict():
    write_files({"a": b"1"})
    commit_files({"a": b"1"})
    assert OutputDirectory(OUT).is_owned("a")


def test_results_are_owned_by_name_while_their_record_exists():
    files = {"run.json": b"1", "metrics.csv": b"1"}
    commit_files(files, FileGroup.RESULTS)
    write_files({"metrics.csv": b"damaged"})
    commit_files(files, FileGroup.RESULTS)
    assert read_files() == files
    (OUT / "run.json").unlink()
    with pytest.raises(InputError, match=r"metrics\.csv"):
        commit_files(files, FileGroup.RESULTS)


def test_name_in_another_letter_case_is_owned_only_if_it_is_the_same_file():
    commit_files({"run.json": b"1", "pop/model": b"1"}, FileGroup.RESULTS)
    if not (OUT / "POP").exists():  # Simulate a case-insensitive file system.
        (OUT / "POP").symlink_to("pop")
        write_files({"Pop/model": b"mine"})
        assert not OutputDirectory(OUT).is_owned("Pop/model")
    assert OutputDirectory(OUT).is_owned("POP/model")


@pytest.mark.parametrize("successful_writes", range(3))
def test_full_disk_leaves_every_file_unchanged(monkeypatch, successful_writes):
    expected = {"a": b"1", "b": b"1", "obsolete": b"1"}
    commit_files(expected)
    remaining_writes = iter(range(successful_writes))

    def simulate_full_disk(descriptor):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", simulate_full_disk)
    with pytest.raises(TagrecError, match="No space left"):
        commit_files({"a": b"2", "b": b"2"})
    assert read_files() == expected


@pytest.mark.parametrize("successful_renames", range(5))
def test_every_file_is_still_owned_after_an_interrupted_commit(monkeypatch, successful_renames):
    commit_files({"a": b"1", "b": b"1", "obsolete": b"1"})
    remaining_renames = iter(range(successful_renames))
    replace = Path.replace

    def replace_until_interrupted(source, destination):
        if next(remaining_renames, None) is None:
            raise KeyboardInterrupt
        return replace(source, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_until_interrupted)
        commit_files({"a": b"2", "b": b"2", "new": b"2"})
    commit_files({"a": b"3"})
    assert read_files() == {"a": b"3"}


def test_lock_admits_one_writer():
    with OutputDirectory(OUT).lock(), pytest.raises(TagrecError, match="Another run"):
        commit_files({"a": b"1"})
    commit_files({"a": b"1"})


@pytest.mark.parametrize(
    "content", ["", "[]", '{"format": "tagrec output manifest", "version": 1}']
)
def test_error_names_a_damaged_manifest(content):
    commit_files({"a": b"1"})
    MANIFEST_PATH.write_text(content)
    with pytest.raises(InputError, match=MANIFEST_FILE):
        commit_files({"a": b"2"})


def test_manifest_entry_outside_the_directory_is_ignored():
    commit_files({"a": b"1"})
    Path("a").write_bytes(b"1")
    MANIFEST_PATH.write_text(MANIFEST_PATH.read_text().replace('"a"', '"../a"'))
    commit_files({})
    assert Path("a").exists()


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_migration_adopts_every_file_of_a_released_run_except_the_job_cache(archive):
    shutil.unpack_archive(archive, "stored")
    shutil.move("stored/sweep", OUT)
    expected = {name for name in read_files() if not name.startswith("jobs/")}
    write_files({"notes.csv": b"mine", "models/pop/best.npz": b"mine"})
    output = OutputDirectory(OUT)
    assert set(output.list_files(FileGroup.RESULTS)) == expected
    assert output.is_owned("jobs/.gitignore")


def test_migration_adopts_a_released_report():
    user_files = {"report/ablation.tex": b"mine", "report/other.png": b"mine"}
    write_files(user_files)
    write_files(
        {
            "report.html": b"<title>demo - tagrec report</title>",
            "report/figures.txt": b"comparison\ncurves\n",
            "report/.tagrec-tables": b"intervals.csv\n",
            "report/intervals.csv": b"1",
            "report/table.tex": b"1",
            "report/curves.png": b"1",
        }
    )
    commit_files({"report.html": b"2"})
    assert read_files() == user_files | {"report.html": b"2"}


def test_migration_adopts_the_unmodified_files_of_a_released_export():
    names = ["split_0/train.csv", "split_0/tags.csv", "split_0/test.csv"]
    write_files(dict.fromkeys(names, b"1"))
    entries = [[name, compute_sha256(OUT / name)] for name in names]
    manifest = {"format": "tagrec export", "version": 1, "files": entries}
    write_files({".tagrec-export.json": json.dumps(manifest).encode(), names[2]: b"edited"})
    commit_files({names[0]: b"2"}, FileGroup.SPLITS)
    assert read_files() == {names[0]: b"2", names[2]: b"edited"}


def test_migration_adopts_released_vectors_only_until_there_is_a_manifest():
    vectors = {"user": pd.DataFrame({"v0": [0.5]}, pd.Index(["u"], name="user"))}
    write_files({"user_vectors.csv": b"user,v0\nold,1\n", "tag_vectors.csv": b"tag,v0\nold,1\n"})
    write_vectors(vectors, OUT)
    assert read_files() == {"user_vectors.csv": b'user,v0\n"u",0.5\n'}
    write_files({"tag_vectors.csv": b"tag,v0\nmine,1\n"})
    with pytest.raises(InputError, match=r"tag_vectors\.csv"):
        write_vectors(vectors, OUT)
