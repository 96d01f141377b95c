"""Frappe: usage counts of Android apps, with the context of use."""

from dataclasses import replace

from tagrec_cli.datasets.context_aware import build_carskit_download_spec
from tagrec_cli.datasets.source import BuiltinDataset, FilePaths
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.io.file_spec import InteractionsFile, ItemsFile
from tagrec_cli.io.raw import RawData, concatenate_tables
from tagrec_cli.io.tables import read_attributes, read_interactions, read_items

# `cost` is an attribute of the app, so as a context feature it would leak the target.
CONTEXT = ("daytime", "weekday", "isweekend", "homework", "weather", "country", "city")
APP_STORE_ATTRIBUTES = ("category", "downloads", "developer", "language", "rating")
UNKNOWN = "unknown"
UNKNOWN_CITY = 0

ORIGIN = build_carskit_download_spec(
    "Mobile_Frappe",
    "4adc616de57170f282397f6e6e30215f97fa7ad1b7f40bd12ef5dceaaf3e9b4e",
    {
        "frappe.csv": "409edc12f4e2153c5dd58ae171938735911d9b0f70961d5f1086b241656b2cb5",
        "meta.csv": "de87f6b2e7cd0428f9179167e2e7826b5dd3bf490d5af680261b685763ac214f",
    },
    subdirectory="frappe/",
)


def read_frappe(files: FilePaths, spec: DataSpec) -> RawData:
    """Read the usage counts with their context, and the names and attributes of the apps."""
    usage_file = InteractionsFile(
        path=files["frappe.csv"],
        user="user",
        item="item",
        value="cnt",
        context=list(CONTEXT),
        categorical=list(CONTEXT),
        missing=[UNKNOWN, UNKNOWN_CITY],
    )
    apps_file = ItemsFile(
        path=files["meta.csv"],
        item="item",
        name="name",
        attributes=[*APP_STORE_ATTRIBUTES],
        missing=[UNKNOWN],
    )
    costs_file = ItemsFile(path=files["frappe.csv"], item="item", attributes=["cost"])
    costs = read_attributes(costs_file).drop_duplicates()
    names = read_items(apps_file)
    return replace(
        read_interactions(usage_file),
        items=names[names["name"] != UNKNOWN],
        item_attributes=concatenate_tables(read_attributes(apps_file), costs),
        value_kind="amounts",
    )


DATASET = BuiltinDataset(
    summary="96,203 counts of how often 957 users used 4,082 apps, by time, location and weather",
    tasks=("ranking", "rating"),
    terms="For research only; not to be redistributed. Publications must acknowledge the data.",
    citation="Baltrunas, Church, Karatzoglou and Oliver, Frappe: Understanding the Usage and "
    "Perception of Mobile App Recommendations In-The-Wild, arXiv:1505.03014, 2015.",
    get_download_spec=lambda spec: ORIGIN,
    read=read_frappe,
    context=CONTEXT,
    context_tasks=("ranking", "rating"),
    item_attributes=(*APP_STORE_ATTRIBUTES, "cost"),
)
