# The BPR-T paper's comparison of six models on Last.fm, all with 20 factors.
# `sweep` tunes each model that has hyperparameters by a grid search of 16 points.
data:
  dataset: hetrec-lastfm
  filter: {min_user: 10, min_item: 10, repeat: true, max_tags: 2000}
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: pop, label: Pop}
  - model: wrmf
    label: WRMF
    missing_weight: 0.03
    regularization: 3
    search: {missing_weight: [0.005, 0.015, 0.04, 0.1], regularization: [1, 2, 3, 5]}
  - model: bpr
    label: BPR
    regularization: 0.03
    search: {regularization: [0.01, 0.015, 0.02, 0.025, 0.03, 0.035, 0.04, 0.05], epochs: [600, 1200]}
  - model: nhpmf
    label: NHPMF
    missing_weight: 0.03
    regularization: 1
    user_weight: 1
    item_weight: 3
    search: {missing_weight: [0.005, 0.015, 0.04, 0.1], regularization: [0.5, 1.5], item_weight: [1, 4]}
  - model: lrppm_cf
    label: LRPPM-CF
    regularization: 0.09
    search: {regularization: [0.06, 0.09, 0.13, 0.18], zero_weight: [2, 5], tag_weight: [0.1, 0.4]}
  - model: bprt
    label: BPR-T
    regularization: 0.01
    beta: 0.01
    gamma: 0.01
    search: {regularization: [0.005, 0.015], beta: [0.005, 0.01, 0.02, 0.04], gamma: [0.002, 0.01]}
metrics:
  - auc
  - arp
  - mrr
  - precision@3
  - precision@5
  - precision@7
  - precision@10
  - map_hits@3
  - map_hits@5
  - map_hits@7
  - map_hits@10
  - ndcg@3
  - ndcg@5
  - ndcg@7
  - ndcg@10
sweep: {metric: auc, method: grid, validation: 0.15}
