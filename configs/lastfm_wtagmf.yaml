# WTagMF against TagMF and MF on five folds of unfiltered Last.fm play counts, with 20 factors.
# `sweep` tunes each model by a grid search of 54 points.
data:
  dataset: hetrec-lastfm
  filter: {max_tags: 2000}
split: {method: kfold, folds: 5, seed: 0}
models:
  - model: mf
    label: MF
    alpha: 10
    regularization: 150
    search: {alpha: [2, 5, 10, 20, 40, 80], regularization: [25, 50, 75, 100, 125, 150, 200, 275, 400]}
  - model: tagmf
    label: TagMF
    alpha: 10
    regularization: 150
    mu1: 0.05
    mu2: 1
    search: {alpha: [2, 4, 8], regularization: [75, 150, 300], mu1: [0.05, 0.5], mu2: [0.4, 1.2, 3.6]}
  - model: wtagmf
    label: WTagMF
    alpha: 10
    regularization: 100
    mu1: 0.5
    mu2: 0.5
    beta: 20
    gamma: 120
    search: {alpha: [10, 20, 40], regularization: [100, 200, 400], beta: [5, 120], gamma: [120, 300, 1000]}
metrics: [percentile_rank, percentile_rank_warm, percentile_rank_cold, sampled_percentile_rank@100, auc, ndcg@10]
sweep: {metric: percentile_rank, method: grid, validation: 0.15}
