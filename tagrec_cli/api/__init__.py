"""The Python API. The top-level package exports the same names, as in `tagrec_cli.fit`."""

from tagrec_cli.api.configs import report, run
from tagrec_cli.api.data import Data
from tagrec_cli.api.models import evaluate, fit, load
from tagrec_cli.api.server import create_app, serve
from tagrec_cli.models import RankingModel, register
from tagrec_cli.models.params import param
from tagrec_cli.models.plugin_windows import PADDING, get_query_windows, get_training_windows
from tagrec_cli.models.protocols import Explanation
from tagrec_cli.models.rating.base import RatingModel
from tagrec_cli.serving.recommender import Recommender
from tagrec_cli.support.archive import storable
from tagrec_cli.support.errors import DivergedError, InputError, TagrecError
from tagrec_cli.support.messages import TagrecWarning
from tagrec_cli.support.schema import Section as Params

__all__ = [
    "PADDING",
    "Data",
    "DivergedError",
    "Explanation",
    "InputError",
    "Params",
    "RankingModel",
    "RatingModel",
    "Recommender",
    "TagrecError",
    "TagrecWarning",
    "create_app",
    "evaluate",
    "fit",
    "get_query_windows",
    "get_training_windows",
    "load",
    "param",
    "register",
    "report",
    "run",
    "serve",
    "storable",
]
