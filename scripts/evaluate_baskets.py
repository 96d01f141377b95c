"""Evaluate "bought together" on the files of docs/shop.md, against co-occurrence counts.

Each query is anonymous, and names two random items of a basket from after the training period.
The rest of that basket is its ground truth.
"""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy import sparse

import tagrec_cli as tagrec
from tagrec_cli.support.text_tables import format_markdown_table

QUERY_COUNT = 4000
GIVEN_COUNT = 2
TOP_K = 10
EXAMPLE_COUNT = 20
ROLES = {"household_id": "user", "product_id": "item", "basket_id": "session", "timestamp": "time"}


def sample_queries(rows: pd.DataFrame) -> list[tuple[list[int], set[int]]]:
    """Return the given items and the other items of a sample of the baskets in `rows`."""
    rng = np.random.default_rng(0)
    baskets = rows.groupby("session")["item"].unique()
    baskets = baskets[baskets.map(len) > GIVEN_COUNT]
    sample = baskets.sample(min(QUERY_COUNT, len(baskets)), random_state=rng)
    shuffled = [rng.permutation(basket).tolist() for basket in sample]
    return [(basket[:GIVEN_COUNT], set(basket[GIVEN_COUNT:])) for basket in shuffled]


def build_count_baselines(rows: pd.DataFrame) -> tuple[pd.Index, dict[str, np.ndarray]]:
    """Return the items of `rows`, and item-to-item matrices of their co-occurrence in baskets."""
    columns, items = pd.factorize(rows["item"])
    ones = np.ones(len(rows), np.float32)
    baskets = sparse.csr_array((ones, (pd.factorize(rows["session"])[0], columns))).sign()
    counts = (baskets.T @ baskets).toarray()
    totals = counts.diagonal()
    return items, {
        "Co-occurrence count": counts,
        "Conditional probability": counts / totals[:, None],
        "Cosine": counts / np.sqrt(np.outer(totals, totals)),
        "Jaccard": counts / (totals[:, None] + totals - counts),
    }


def rank_by_matrix(matrix: np.ndarray, items: pd.Index, given: list[int]) -> list[int]:
    indices = items.get_indexer(given)
    scores = matrix[indices].sum(axis=0)
    scores[indices] = -np.inf
    return items[np.argsort(-scores)[:TOP_K]].tolist()


def compute_ndcg(ranking: list[int], expected: set[int]) -> float:
    discounts = 1 / np.log2(np.arange(TOP_K) + 2)
    is_hit = [item in expected for item in ranking]
    return float(discounts[: len(is_hit)] @ is_hit / discounts[: len(expected)].sum())


def print_examples(model: tagrec.Recommender, sales: pd.Series, products: pd.DataFrame) -> None:
    """Print the types of the top items for the bestsellers of random, well-selling types."""
    types = products["product_category"] + ": " + products["product_type"]
    top_types = sales.groupby(types).sum().nlargest(10 * EXAMPLE_COUNT)
    for product_type in top_types.sample(EXAMPLE_COUNT, random_state=0).index:
        item = sales[types[sales.index] == product_type].idxmax()
        top_items = list(map(int, model.top(basket=[item], n=3)[0]))
        click.echo(f"{product_type} -> {'; '.join(types[top_items].fillna('?'))}")


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, path_type=Path))
@click.option("--min-sales", default=50, help="Omit products with fewer purchases.")
@click.option("--test", default=0.2, help="The latest share of the purchases to test on.")
def main(directory: Path, min_sales: int, test: float) -> None:
    rows = pd.read_parquet(directory / "purchases.parquet", columns=list(ROLES)).rename(
        columns=ROLES
    )
    rows = rows[rows.groupby("item")["item"].transform("size") >= min_sales]
    is_past = rows["time"] < rows["time"].quantile(1 - test)
    train = rows[is_past]
    queries = sample_queries(rows[~is_past & rows["item"].isin(train["item"])])
    sales = train["item"].value_counts()
    products = pd.read_parquet(directory / "products.parquet").set_index("product_id")
    products = products.reindex(sales.index)
    tags = products[["product_type", "product_category"]].melt(value_name="tag", ignore_index=False)
    data = tagrec.Data(train, tags["tag"].dropna().reset_index(), allow_seen=True)

    items, matrices = build_count_baselines(train)
    rankings = {
        name: [rank_by_matrix(matrix, items, given) for given, _ in queries]
        for name, matrix in matrices.items()
    }
    for key in ("bought_together", "blend"):
        model = tagrec.fit(key, data)
        top_lists = (model.top(basket=given, n=TOP_K)[0] for given, _ in queries)
        rankings[f"`{key}`"] = [list(map(int, top_list)) for top_list in top_lists]
    ground_truth = [expected for _, expected in queries]
    table = [
        [name, f"{np.mean(list(map(compute_ndcg, lists, ground_truth, strict=True))):.4f}"]
        for name, lists in rankings.items()
    ]
    click.echo(format_markdown_table(["Method", f"NDCG@{TOP_K}"], table))
    print_examples(model, sales, products)


if __name__ == "__main__":
    main()
