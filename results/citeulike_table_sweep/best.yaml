name: citeulike_table_tuned
data:
  dataset: citeulike-a
  filter: {min_user: 15, min_item: 15, max_tags: 2000}
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
- {model: pop, label: Pop}
- {model: wrmf, label: WRMF, factors: 20, epochs: 20, cg_steps: 2, regularization: 2.0, missing_weight: 0.005, weighting: uniform}
- {model: bpr, label: BPR, factors: 20, epochs: 1200, learning_rate: 0.01, regularization: 0.04}
- {model: nhpmf, label: NHPMF, factors: 20, epochs: 20, cg_steps: 2, regularization: 1.5, missing_weight: 0.015, weighting: uniform,
  user_weight: 1.0, item_weight: 4.0, neighbours: 10}
- {model: lrppm_cf, label: LRPPM-CF, factors: 20, epochs: 200, learning_rate: 0.01, regularization: 0.09, zero_weight: 2.0,
  tag_weight: 0.4, mix: 0.02, best_tags: 10}
- {model: bprt, label: BPR-T, factors: 20, epochs: 600, learning_rate: 0.01, regularization: 0.015, beta: 0.04, gamma: 0.002,
  neighbours: 10, mapping_every: 10}
metrics: [auc, arp, mrr, precision@3, precision@5, precision@7, precision@10, map_hits@3, map_hits@5, map_hits@7, map_hits@10,
  ndcg@3, ndcg@5, ndcg@7, ndcg@10]
