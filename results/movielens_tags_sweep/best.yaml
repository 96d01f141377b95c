name: movielens_tags_tuned
data:
  dataset: ml-latest-small
  filter: {min_user: 5, min_item: 5, repeat: true, max_tags: 2000}
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
- {model: pop, label: Pop}
- {model: bpr, label: BPR, factors: 20, epochs: 600, learning_rate: 0.01, regularization: 0.04}
- {model: bprt, label: BPR-T, factors: 20, epochs: 600, learning_rate: 0.01, regularization: 0.02, beta: 0.01, gamma: 0.003,
  neighbours: 10, mapping_every: 10}
- {model: mf, label: MF, factors: 20, epochs: 20, cg_steps: 2, regularization: 30.0, alpha: 3.0}
- {model: tagmf, label: TagMF, factors: 20, epochs: 20, cg_steps: 2, regularization: 30.0, alpha: 3.0, mu1: 0.5, mu2: 0.5}
- {model: wtagmf, label: WTagMF, factors: 20, epochs: 20, cg_steps: 2, regularization: 30.0, alpha: 3.0, mu1: 0.5, mu2: 0.5,
  beta: 3.0, gamma: 10.0}
metrics: [ndcg@10, precision@10, recall@10, auc, percentile_rank]
