"""Compare `audience` with mailing the most active users, on later purchases.

The last `--days` of the log are the test period, and the `--days` before them are the validation
period. Each model is fitted on all rows before the period. For each of up to 500 items, a method
selects 1% or 10% of the users among those who do not have the item. The table shows the share of
the items' first-time buyers in the period who were selected.

The baseline ranks users by a time-decayed count. What it counts, and its half-life, are chosen on
the validation period for each list size. Intervals are 95% paired bootstrap intervals over items.
"""

import itertools
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pandas as pd

import tagrec_cli
from tagrec_cli.support.arrays import Floats, Ints
from tagrec_cli.support.text_tables import format_markdown_table

SECONDS_PER_DAY = 86_400
USER_SHARES = (0.01, 0.1)
EVALUATED_RANKS = slice(0, 2000, 4)  # of the items, by their sales just before the period
HALF_LIFE_DAYS = (3, 7, 14, 30, 45, 60, 90, 120, 180, 240, 365, 730, np.inf)
COUNTED_KEYS = {"rows": None, "items": ["user", "item"], "visits": ["user", "time"]}
BOOTSTRAP_SAMPLE_COUNT = 2000

type Baseline = tuple[str, float]
"""A key of `COUNTED_KEYS`, and a half-life in days."""


@dataclass(frozen=True)
class Period:
    """The rows before a period, and the evaluated items with their earlier and new buyers."""

    train: pd.DataFrame
    items: list[str]
    earlier_buyers: dict[str, set[str]]
    buyers: dict[str, set[str]]

    def compute_list_size(self, user_share: float) -> int:
        return max(int(self.train["user"].nunique() * user_share), 1)

    def count_hits(self, users_by_item: dict[str, list[str]], list_size: int) -> Ints:
        """Count each item's new buyers among the first `list_size` of its users."""
        lists = [(self.buyers[item], users_by_item[item][:list_size]) for item in self.items]
        return np.array([len(buyers.intersection(users)) for buyers, users in lists])


def build_period(log: pd.DataFrame, stop: float, seconds: float, min_sales: int) -> Period:
    """Return the period of `seconds` that ends at `stop`. Only earlier rows select the items."""
    start = stop - seconds
    train = log[log["time"] <= start]
    train = train[train.groupby("item")["item"].transform("size") >= min_sales]
    recent_sales = (train["time"] > start - seconds).groupby(train["item"]).sum()
    items = recent_sales.sort_values(ascending=False, kind="stable").index[EVALUATED_RANKS]
    later = log[(log["time"] > start) & (log["time"] <= stop)]
    later = later[later["user"].isin(train["user"].unique())]
    earlier_buyers = train[train["item"].isin(items)].groupby("item")["user"].agg(set).to_dict()
    later_users = later[later["item"].isin(items)].groupby("item")["user"].agg(set).to_dict()
    buyers = {item: later_users.get(item, set()) - earlier_buyers[item] for item in items}
    return Period(train, items.tolist(), earlier_buyers, buyers)


def select_active_users(period: Period, baseline: Baseline) -> dict[str, list[str]]:
    """Return for each item the most active users who do not have it."""
    counted, half_life = baseline
    keys = COUNTED_KEYS[counted]
    rows = period.train if keys is None else period.train.drop_duplicates(keys)
    ages = (period.train["time"].max() - rows["time"]) / SECONDS_PER_DAY
    activities = (0.5 ** (ages / half_life)).groupby(rows["user"]).sum()
    users = activities.sort_values(ascending=False, kind="stable").index.tolist()
    list_size = period.compute_list_size(max(USER_SHARES))
    return {
        item: list(
            itertools.islice(itertools.filterfalse(earlier_buyers.__contains__, users), list_size)
        )
        for item, earlier_buyers in period.earlier_buyers.items()
    }


def tune_baselines(period: Period) -> list[Baseline]:
    """Return the baseline with the most hits in `period`, for each of `USER_SHARES`."""
    baselines = list(itertools.product(COUNTED_KEYS, HALF_LIFE_DAYS))
    list_sizes = list(map(period.compute_list_size, USER_SHARES))
    hit_counts = []
    for baseline in baselines:
        users_by_item = select_active_users(period, baseline)
        hit_counts.append([period.count_hits(users_by_item, size).sum() for size in list_sizes])
    return [baselines[index] for index in np.argmax(hit_counts, axis=0)]


def compute_lift_interval(hits: Ints, baseline_hits: Ints) -> Floats:
    samples = np.random.default_rng(0).integers(len(hits), size=(BOOTSTRAP_SAMPLE_COUNT, len(hits)))
    lifts = hits[samples].sum(axis=1) / baseline_hits[samples].sum(axis=1) - 1
    return np.quantile(lifts, [0.025, 0.975])


def read_log(path: Path, columns: tuple[str, str, str]) -> pd.DataFrame:
    """Read the user, item and time `columns` of a Parquet file, sorted by epoch seconds."""
    log = pd.read_parquet(path, columns=list(columns)).set_axis(["user", "item", "time"], axis=1)
    if log["time"].dtype.kind == "M":
        log["time"] = log["time"].dt.as_unit("s").astype("int64")
    return log.astype({"user": str, "item": str}).sort_values("time", kind="stable")


@click.command(help=__doc__)
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.argument("columns", nargs=3, metavar="USER ITEM TIME")
@click.option("--days", default=28, help="The length of each period.")
@click.option("--min-sales", default=1, help="Drop the items with fewer training rows.")
@click.option(
    "--model", "models", multiple=True, default=["blend", "balanced_mf", "wrmf", "itemknn"]
)
@click.option("--validation", is_flag=True, help="Score the validation period instead.")
def main(
    path: Path,
    columns: tuple[str, str, str],
    days: int,
    min_sales: int,
    models: tuple[str, ...],
    validation: bool,
) -> None:
    warnings.simplefilter("ignore", tagrec_cli.TagrecWarning)
    log = read_log(path, columns)
    seconds = days * SECONDS_PER_DAY
    period = build_period(log, log["time"].max() - seconds, seconds, min_sales)
    baselines = tune_baselines(period)
    if not validation:
        period = build_period(log, log["time"].max(), seconds, min_sales)
    buyer_count = sum(map(len, period.buyers.values()))
    list_sizes = list(map(period.compute_list_size, USER_SHARES))
    baseline_hits = [
        period.count_hits(select_active_users(period, baseline), size)
        for baseline, size in zip(baselines, list_sizes, strict=True)
    ]
    print(f"{buyer_count:,} first purchases; lists of {list_sizes} users; baselines {baselines}")

    rows = [["Most active", *(f"{hits.sum() / buyer_count:.1%}" for hits in baseline_hits), ""]]
    for key in models:
        model = tagrec_cli.fit(key, period.train, jobs=1)
        start = time.process_time()
        audiences = model.audience(period.items, max(list_sizes))
        elapsed_seconds = time.process_time() - start
        users_by_item = {item: [] for item in period.items}
        users_by_item |= audiences.groupby("item")["user"].agg(list).to_dict()
        cells = []
        for size, reference_hits in zip(list_sizes, baseline_hits, strict=True):
            hits = period.count_hits(users_by_item, size)
            low, high = compute_lift_interval(hits, reference_hits)
            cells.append(f"{hits.sum() / buyer_count:.1%} ({low:+.0%} to {high:+.0%})")
        rows.append([key, *cells, f"{elapsed_seconds:.1f}"])
    header = ["Method", *(f"{share:.0%} of users" for share in USER_SHARES), "CPU seconds"]
    print(format_markdown_table(header, rows))


if __name__ == "__main__":
    main()
