# The BPR-T paper's Last.fm experiment; `sweep` runs its 20-point grid search of beta and gamma.
data:
  dataset: hetrec-lastfm
  filter: {min_user: 10, min_item: 10, repeat: true, max_tags: 2000}
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: pop, label: Pop}
  - model: bpr
    label: BPR
    factors: 20
    epochs: 600
    learning_rate: 0.01
    regularization: 0.03
    search:
      regularization: [0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.035, 0.04, 0.05, 0.06]
      epochs: [600, 1200]
  - model: bprt
    label: BPR-T
    factors: 20
    epochs: 600
    learning_rate: 0.01
    regularization: 0.01
    beta: 0.01
    gamma: 0.01
    search:
      beta: [0.00001, 0.0001, 0.001, 0.01, 0.1]
      gamma: [0.0001, 0.001, 0.01, 0.1]
metrics: [precision@5, map_hits@5, ndcg@5, mrr, auc, arp]
sweep: {metric: ndcg@5, method: grid, validation: 0.15}
