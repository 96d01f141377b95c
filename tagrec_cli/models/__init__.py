"""The built-in models. To add one, write its module and add a line to `BUILT_IN_MODELS`."""

from pkgutil import resolve_name

from tagrec_cli.models.base import Model
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.models.registry import MODELS, get_model_class, register

__all__ = ["MODELS", "Model", "RankingModel", "get_model_class", "register"]

BUILT_IN_MODELS = (  # as module:class, in the order of the manual
    "ranking.random:Random",
    "ranking.pop:Pop",
    "ranking.recent_pop:RecentPop",
    "ranking.wrmf:WRMF",
    "ranking.bpr:BPR",
    "ranking.nhpmf:NHPMF",
    "ranking.lrppm_cf:LRPPMCF",
    "ranking.bprt:BPRT",
    "ranking.mf:MF",
    "ranking.mf:TagMF",
    "ranking.mf:WTagMF",
    "ranking.itemknn:ItemKNN",
    "ranking.userknn:UserKNN",
    "ranking.rp3beta:RP3beta",
    "ranking.bought_together:BoughtTogether",
    "ranking.graph_filter:GraphFilter",
    "ranking.slim:SLIM",
    "ranking.ease:EASE",
    "ranking.sparse_ease:SparseEASE",
    "ranking.balanced_mf:BalancedMF",
    "ranking.user_pop:UserPop",
    "ranking.sequence:Sequence",
    "ranking.recurrent:Recurrent",
    "ranking.transitions:Transitions",
    "ranking.ranking_fm:RankingFM",
    "ensemble.blend:Blend",
    "rating.mean:Mean",
    "rating.biases:Biases",
    "rating.fm:BiasedMF",
    "rating.tensor:TF",
    "rating.tensor:BiasTF",
    "rating.tensor:TreeBiasTF",
    "rating.fm:FM",
    "rating.bayesian_fm:BayesianFM",
)

for class_path in BUILT_IN_MODELS:
    register(resolve_name(f"{__name__}.{class_path}"))
