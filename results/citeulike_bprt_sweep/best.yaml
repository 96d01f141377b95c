name: citeulike_bprt_tuned
data:
  dataset: citeulike-a
  filter: {min_user: 15, min_item: 15, max_tags: 2000}
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
- {model: pop, label: Pop}
- {model: bpr, label: BPR, factors: 20, epochs: 1200, learning_rate: 0.01, regularization: 0.03}
- {model: bprt, label: BPR-T, factors: 20, epochs: 600, learning_rate: 0.01, regularization: 0.01, beta: 0.01, gamma: 0.01,
  neighbours: 10, mapping_every: 10}
metrics: [precision@5, map_hits@5, ndcg@5, mrr, auc, arp]
