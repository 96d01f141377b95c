"""Small synthetic datasets, and helpers that the tests of several packages share."""

import numpy as np
import pandas as pd

from tagrec_cli import Data
from tagrec_cli.data.queries import NEW_USER, Histories, Queries
from tagrec_cli.models import MODELS
from tagrec_cli.models.protocols import explain_items
from tagrec_cli.support.arrays import create_empty_csr

LEARNED_RANKING_MODELS = [
    key for key, model in MODELS.items() if model.task == "ranking" and key != "random"
]
"""The keys of the ranking models that learn from the data."""

POPULARITY_PLUGIN_TEMPLATE = """
import numpy as np, tagrec_cli
{top}

@tagrec_cli.register
class Signed(tagrec_cli.RankingModel):
    key = "signed"

    def learn(self, data, rng):
        {inside}
        self.counts = SIGN * self.catalog.seen.sum(axis=0)

    def score(self, users):
        return np.tile(self.counts, (len(users), 1))
"""
"""The source template of a plug-in. The statement in `top` or in `inside` must import SIGN."""


def generate_plays_and_tags(users=80, items=60, seed=0):
    """Return a table of plays and a table of tag assignments, for this many `users` and `items`.

    A user prefers the items whose index equals theirs modulo 4, which is the item's genre tag.
    """
    rng = np.random.default_rng(seed)
    plays = []
    tags = []
    for user in range(users):
        weights = np.where(np.arange(items) % 4 == user % 4, 30.0, 1.0)
        probabilities = weights / weights.sum()
        for item in rng.choice(items, 9, replace=False, p=probabilities):
            value = int(rng.integers(1, 6))
            timestamp = 1_600_000_000 + int(rng.integers(10**7))
            plays.append((f"u{user}", f"i{item}", value, timestamp))
        for item in rng.choice(items, 5, replace=False, p=probabilities):
            tags.append((f"u{user}", f"i{item}", f"genre {item % 4}"))
            tags.append((f"u{user}", f"i{item}", f"mood {rng.integers(6)}"))
    return (
        pd.DataFrame(plays, columns=["user", "item", "value", "time"]),
        pd.DataFrame(tags, columns=["user", "item", "tag"]),
    )


def generate_dataset(task="ranking", **generator_options):
    """Return the synthetic plays and tags as a `Dataset`. Ratings have the weekday as context."""
    context = ["weekday"] if task == "rating" else []
    return Data(*generate_plays_and_tags(**generator_options), context=context).build_dataset(task)


def generate_repeat_interactions(row_count=900, seed=0):
    """Return interactions in which pairs repeat, with other timestamps and another `mood`."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": [f"u{index}" for index in rng.integers(30, size=row_count)],
            "item": [f"i{index}" for index in rng.zipf(1.2, row_count) % 40],
            "time": 1_600_000_000 + rng.integers(10**7, size=row_count),
            "value": rng.integers(1, 6, row_count),
            "mood": rng.choice(["calm", "glad", "sad"], row_count),
        },
        columns=["user", "item", "value", "time", "mood"],
    )


def build_cold_user_query(catalog, seen, assigned_tags=None):
    """Return the query of a cold-start user whose history is the one-row matrix `seen`."""
    if assigned_tags is None:
        assigned_tags = create_empty_csr(1, len(catalog.tags))
    histories = Histories(seen, assigned_tags, excluded=seen)
    return Queries.from_histories(catalog, [NEW_USER], histories)


def explain_user(model, user, items):
    """Return the explanations of `items` for the training history of `user`."""
    return explain_items(model, Queries.from_users(model.catalog, np.array([user])), items)


def get_fast_params(key):
    """Return parameters that limit the model `key` to 30 epochs."""
    fields = MODELS[key].Params.model_fields
    return {"epochs": min(fields["epochs"].default, 30)} if "epochs" in fields else {}


def compute_numerical_gradient(loss, values, step=1e-5):
    """Return the gradient of the function `loss` at `values`, by central differences."""
    gradient = np.zeros(values.shape)
    for index in np.ndindex(values.shape):
        offset = np.zeros(values.shape)
        offset[index] = step
        gradient[index] = (loss(values + offset) - loss(values - offset)) / (2 * step)
    return gradient


def generate_sessions(session_count=400, user_count=60, item_count=40, seed=0):
    """Return clicks in sessions, in which an item is mostly followed by the next of a hidden cycle.

    Session ids repeat across users. Items repeat within sessions, and sessions overlap in time.
    """
    rng = np.random.default_rng(seed)
    successors = rng.permutation(item_count)
    session_counts = np.zeros(user_count, int)
    rows = []
    for _ in range(session_count):
        user = rng.integers(user_count)
        session_counts[user] += 1
        timestamp = 1_600_000_000 + int(rng.integers(200_000))
        item = rng.integers(item_count)
        for _ in range(rng.integers(1, 7)):
            value = int(rng.integers(1, 6))
            rows.append((f"u{user}", f"s{session_counts[user]}", f"i{item}", value, timestamp))
            item = successors[item] if rng.random() < 0.7 else rng.integers(item_count)
            timestamp += int(rng.integers(1, 600))
    return pd.DataFrame(rows, columns=["user", "session", "item", "value", "time"])


def generate_shop(user_count=200, item_count=120, dimension=8):
    """Return orders and products. A user buys from one topic, which text and vectors reveal."""
    rng = np.random.default_rng(0)
    topic_count = 6
    topics = np.arange(item_count) % topic_count
    descriptions = [
        " ".join(
            [f"topic{topic}word{word}" for word in rng.choice(8, 4)]
            + [f"common{word}" for word in rng.choice(40, 6)]
        )
        for topic in topics
    ]
    centers = rng.normal(size=(topic_count, dimension))
    products = pd.DataFrame(
        {
            "item": [f"p{index:03}" for index in range(item_count)],
            "name": [f"Product {index}" for index in range(item_count)],
            "topic": topics,
            "brand": rng.choice(["acme", "apex", "zenith"], item_count),
            "description": descriptions,
            "vector": list(centers[topics] + 0.3 * rng.normal(size=(item_count, dimension))),
        }
    )
    users = np.arange(user_count).repeat(6)
    items = users % topic_count + topic_count * rng.integers(
        item_count // topic_count, size=len(users)
    )
    orders = pd.DataFrame({"user": users, "item": products["item"].to_numpy()[items]})
    return orders, products


def generate_orders(order_count=1200, seed=0):
    """Return orders with two pairs of complements, (2 k, 2 k + 1), and often the staple 99.

    A user keeps to the pairs of one of two groups, so only the orders show the complements.
    """
    rng = np.random.default_rng(seed)
    rows = []
    for order in range(order_count):
        user = rng.integers(40)
        pairs = rng.choice(10, 2, replace=False) + 10 * (user % 2)
        items = [item for pair in pairs for item in (2 * pair, 2 * pair + 1) if rng.random() < 0.8]
        items += [99] * (rng.random() < 0.6)
        rows += [(user, item, order, 1_600_000_000 + 3600 * order) for item in items]
    return pd.DataFrame(rows, columns=["user", "item", "session", "time"])
