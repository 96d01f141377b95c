"""Synthetic ratings that depend on `temperature` and `company`, but not `weather` or `battery`."""

import numpy as np
import pandas as pd

from tagrec_cli.datasets.source import BuiltinDataset
from tagrec_cli.io.raw import RawData, create_id_column

USER_COUNT = 200
ITEM_COUNT = 150
RATING_COUNT = 12_000
FACTOR_COUNT = 3
COMPANY_BIASES = {"alone": 0.0, "colleagues": -0.6, "family": 0.0, "friends": 0.6}
HOT_TEMPERATURE = 24  # in degrees Celsius; above it, ratings are lower and less personalized
MISSING_FRACTION = 0.03


def generate_data() -> RawData:
    """Generate the ratings and their context from a biased factor model, with a fixed seed."""
    rng = np.random.default_rng(0)
    users = rng.integers(USER_COUNT, size=RATING_COUNT)
    items = rng.integers(ITEM_COUNT, size=RATING_COUNT)
    context = pd.DataFrame(
        {
            "temperature": rng.uniform(-5, 35, RATING_COUNT).round(1),
            "company": pd.Categorical(rng.choice(list(COMPANY_BIASES), RATING_COUNT)),
            "weather": pd.Categorical(rng.choice(["cloudy", "rainy", "sunny"], RATING_COUNT)),
            "battery": rng.integers(1, 101, RATING_COUNT).astype(float),
        }
    )
    is_hot = context["temperature"].to_numpy() > HOT_TEMPERATURE
    user_factors = rng.normal(0, 0.6, (USER_COUNT, FACTOR_COUNT))
    item_factors = rng.normal(0, 0.6, (ITEM_COUNT, FACTOR_COUNT))
    user_biases = rng.normal(0, 0.3, USER_COUNT)
    item_biases = rng.normal(0, 0.3, ITEM_COUNT)
    noise = rng.normal(0, 0.4, RATING_COUNT)

    biases = user_biases[users] + item_biases[items]
    company_biases = np.array([COMPANY_BIASES[company] for company in context["company"]])
    context_biases = company_biases - 0.8 * is_hot
    affinities = (user_factors[users] * item_factors[items]).sum(axis=1)
    ratings = 3.2 + biases + context_biases + affinities * np.where(is_hot, 0.3, 1) + noise
    interactions = pd.DataFrame(
        {
            "user": create_id_column(users, "u"),
            "item": create_id_column(items, "f"),
            "value": ratings.round().clip(1, 5),
        }
    )
    return RawData(interactions, context.mask(rng.random(context.shape) < MISSING_FRACTION))


DATASET = BuiltinDataset(
    summary="Generated ratings with two context features that matter and two that do not; needs no "
    "network",
    tasks=("rating",),
    terms="Generated data, free to use.",
    citation="",
    get_download_spec=None,
    read=lambda files, spec: generate_data(),
    context=("temperature", "company", "weather", "battery"),
)
