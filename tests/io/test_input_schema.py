"""`InputSchema`: reading by it, its stored form, and the migration from version 2 model files."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tagrec_cli
from tagrec_cli import Data
from tagrec_cli.experiment.prepared_data import prepare_dataset
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.io.file_spec import InteractionColumns, InteractionsFile
from tagrec_cli.io.input_schema import InputSchema, InteractionSchema
from tagrec_cli.io.schema_migration import migrate_version_2_columns
from tagrec_cli.io.tables.reader import read_table
from tagrec_cli.serving.update_tables import read_update_files, read_update_frames

VERSION_2_ARCHIVE = Path(__file__).parents[1] / "stored" / "version_2.zip"
ROLES = {"user": "who", "item": "sku", "value": "amount", "time": "day"}
INTERACTIONS = pd.DataFrame(
    {"who": ["a", "b"], "sku": ["x", "y"], "amount": "0,5", "day": ["13/01/2024", "14/01/2024"]}
)
ITEMS = pd.DataFrame({"sku": ["x", "y"], "title": ["X", "Y"], "genres": ["a|b", "c"]})
USERS = pd.DataFrame({"who": ["a", "b"], "age": [20, -1]})


def round_trip(schema):
    return InputSchema.model_validate(json.loads(json.dumps(schema.model_dump(mode="json"))))


def read_version_2_columns(name):
    """Return `origin["columns"]` of a model file in the archive, without any migration."""
    with zipfile.ZipFile(VERSION_2_ARCHIVE) as archive:
        header = json.loads(np.load(io.BytesIO(archive.read(name)))["header"].tobytes())

    def unpack(value):
        if not isinstance(value, dict):
            return value
        node = header["nodes"][value["node"]]
        if node["type"] == "dict":
            return {key: unpack(entry) for key, entry in node["value"]}
        return [unpack(entry) for entry in node["value"]]

    root = dict(header["nodes"][header["root"]["node"]]["value"])
    return unpack(root["origin"])["columns"]


@pytest.fixture
def catalog():
    return tagrec_cli.fit("pop", pd.DataFrame({"user": [1], "item": [1]})).model.catalog


def test_a_file_and_a_dataframe_give_the_same_rows_and_formats():
    INTERACTIONS.to_csv("rows.csv", sep=";", index=False)
    schema = InteractionSchema.from_spec(InteractionsFile(path="rows.csv", separator=";", **ROLES))
    from_file = read_table(Path("rows.csv"), schema)
    from_frame = read_table(INTERACTIONS, schema)
    pd.testing.assert_frame_equal(from_file.rows, from_frame.rows)
    for table in from_file, from_frame:
        assert table.schema.formats.date_format == "day_first"
        assert table.schema.formats.decimal == ","


def test_relaxed_formats_yield_to_unambiguous_values():
    schema = InteractionSchema.from_spec(InteractionColumns(decimal=",", **ROLES)).relax_formats()
    assert schema.columns.decimal is None
    for cell, expected in {"1,234": 1.234, "0.5": 0.5}.items():
        assert read_table(INTERACTIONS.assign(amount=cell), schema).rows["value"][0] == expected


def test_the_schema_of_dataframes_describes_every_table_and_survives_json():
    data = Data(
        INTERACTIONS,
        ITEMS[["sku", "genres"]],
        ITEMS,
        users=USERS,
        item_attributes=["genres"],
        columns=ROLES,
        missing=[-1],
    )
    schema = data.input_schema
    assert round_trip(schema) == schema
    assert schema.interactions.dialect is None
    assert schema.tags[0].columns.tag_separator == "|"
    assert schema.users.columns.attributes == ["age"]
    assert schema.users.columns.missing == [-1]
    assert schema.items.columns.name == "title"
    assert schema.items.formats.list_separators == {"genres": "|"}


def test_the_schema_of_a_config_has_no_paths_and_survives_the_cache():
    INTERACTIONS.to_csv("rows.csv", sep=";", index=False)
    ITEMS.to_csv("items.csv", index=False)
    spec = DataSpec(
        interactions={"path": "rows.csv", "separator": ";", **ROLES},
        items={"path": "items.csv", "item": "sku", "attributes": ["genres"]},
    )
    schema = prepare_dataset(spec, "ranking").input_schema
    assert prepare_dataset(spec, "ranking").input_schema == schema == round_trip(schema)
    assert schema.interactions.dialect.separator == ";"
    assert ".csv" not in schema.model_dump_json()


@pytest.mark.parametrize(("columns", "has_time"), [({}, True), ({"time": None}, False)])
def test_a_stored_role_is_inferred_later_only_if_it_was_not_disabled(catalog, columns, has_time):
    pairs = pd.DataFrame({"user": [1], "item": [1]})
    schema = round_trip(Data(pairs, columns=columns).input_schema)
    rows = read_update_frames({"interactions": pairs.assign(time=10**9)}, schema, catalog, {})
    assert ("time" in rows.interactions) == has_time


def test_validating_a_schema_imports_no_table_library():
    code = (
        "import sys; from tagrec_cli.io.input_schema import InputSchema; "
        "InputSchema.model_validate({'interactions': {'columns': {'user': 0, 'item': 1}}}); "
        "assert not {'pandas', 'pyarrow'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("columns", [None, {}])
def test_absent_columns_migrate_to_an_empty_schema(columns):
    assert InputSchema.model_validate(migrate_version_2_columns(columns)) == InputSchema()


def test_version_2_columns_from_python_migrate():
    columns = read_version_2_columns("pop.npz")
    schema = InputSchema.model_validate(migrate_version_2_columns(columns))
    assert schema.interactions.get_column_keys() == columns["interactions"]
    assert schema.interactions.dialect is None
    assert schema.tags == ()


def test_version_2_columns_from_a_config_migrate_to_the_schema_of_that_config():
    columns = read_version_2_columns("last/models/itemknn/split_0.npz")
    schema = InputSchema.model_validate(migrate_version_2_columns(columns))
    spec = InteractionsFile(path="plays.csv", user="user", item="item", value="value", time="time")
    assert schema.interactions == InteractionSchema.from_spec(spec)
    assert schema.tags[0].columns.get_roles() == {"user": "user", "item": "item", "tag": "tag"}


def test_a_migrated_schema_reads_later_files(catalog):
    columns = {
        "interactions": ROLES | {"decimal": ",", "date_format": "day_first", "skip": 1},
        "tags": [],
        "users": {"user": "who", "attributes": ["age"], "separator": ";"},
        "items": {"item": "sku", "name": None, "attributes": [], "encoding": "cp1252"},
    }
    schema = InputSchema.model_validate(migrate_version_2_columns(columns))
    assert schema.users.dialect.separator == ";"
    assert schema.items.dialect.encoding == "cp1252"
    Path("later.csv").write_text("a;b;c;d\nwho;sku;amount;day\na;x;1,234;03/09/2024\n")
    rows = read_update_files({"interactions": Path("later.csv")}, schema, catalog, {}).interactions
    assert rows.to_numpy().tolist() == [["a", "x", 1.234, 1725321600]]
