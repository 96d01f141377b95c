# Tag-aware models on ml-latest-small, where few users assign tags.
# `--set data.dataset=ml-32m` runs the large release.
# `sweep` tunes each model by a grid search of 9 points.
data:
  dataset: ml-latest-small
  filter: {min_user: 5, min_item: 5, repeat: true, max_tags: 2000}
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: pop, label: Pop}
  - model: bpr
    label: BPR
    regularization: 0.04
    search: {regularization: [0.02, 0.04, 0.07], epochs: [150, 300, 600]}
  - model: bprt
    label: BPR-T
    regularization: 0.02
    beta: 0.01
    gamma: 0.003
    search: {regularization: [0.01, 0.02, 0.04], beta: [0.003, 0.01, 0.03]}
  - model: mf
    label: MF
    alpha: 3
    regularization: 30
    search: {alpha: [1, 3, 8], regularization: [10, 30, 60]}
  - model: tagmf
    label: TagMF
    alpha: 3
    regularization: 30
    search: {alpha: [1, 3, 8], regularization: [10, 30, 60]}
  - model: wtagmf
    label: WTagMF
    alpha: 3
    regularization: 30
    beta: 3
    gamma: 10
    search: {alpha: [1, 3, 8], regularization: [10, 30, 60]}
metrics: [ndcg@10, precision@10, recall@10, auc, percentile_rank]
sweep: {metric: ndcg@10, method: grid, validation: 0.15}
