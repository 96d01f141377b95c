name: sts_context_tuned
data: {dataset: sts}
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
- {model: mean, label: Mean}
- {model: biased_mf, label: BiasedMF, factors: 20, epochs: 20, learning_rate: 0.01, regularization: 0.3, shrinkage: 0.0, negatives: 8,
  bias_regularization: 0.1, biases: true}
- {model: tf, label: TF, factors: 20, epochs: 7, learning_rate: 0.01, regularization: 0.01, shrinkage: 0.0, negatives: 8,
  context_center: 1.0, bins: 4}
- {model: bias_tf, label: BiasTF, factors: 20, epochs: 20, learning_rate: 0.01, regularization: 0.3, shrinkage: 0.0, negatives: 8,
  context_center: 1.0, bins: 4, bias_regularization: 0.3}
- {model: tree_bias_tf, label: Tree-BiasTF, factors: 20, epochs: 15, learning_rate: 0.01, regularization: 1.2, shrinkage: 0.0,
  negatives: 8, context_center: 1.0, bias_regularization: 0.3, leaves: 64, min_leaf: 20, min_gain: 0.0, target: rating, bins: 255}
- model: fm
  label: FM
  factors: 20
  epochs: 100
  learning_rate: 0.001
  regularization: 0.5
  shrinkage: 0.0
  negatives: 8
  bias_regularization: 0.2
  bins: 8
  inputs: []
- model: bayesian_fm
  label: BayesianFM
  factors: 20
  epochs: 200
  burn_in: 0.1
  samples: 200
  stored_factors: 128
  prior_scale: 0.3
  context_prior_scale: 0.01
  bins: 8
  inputs: []
  negatives: 8
metrics: [rmse, mae]
