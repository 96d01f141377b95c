# Synthetic implicit feedback with genre structure, for a first run without a download.
data:
  dataset: demo
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: pop, label: Pop}
  - model: bpr
    label: BPR
    regularization: 0.06
    search: {regularization: [0.01, 0.03, 0.06, 0.1, 0.15]}
  - model: bprt
    label: BPR-T
    beta: 0.1
    search: {beta: [0.01, 0.1, 1], gamma: [0.01, 0.1]}
metrics: [precision@5, map_hits@5, ndcg@5, mrr, auc, arp]
sweep: {metric: auc}
