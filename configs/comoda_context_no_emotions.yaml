# Six rating models on LDOS-CoMoDa, without the emotions felt during and after the film.
# All models have 20 factors. `sweep` runs a grid search of 54 points for each SGD model, and of
# 9 points for BayesianFM, which is far more expensive to train.
# As in the paper, the models use only user, item and context (see `inputs`), and no `shrinkage`.
data:
  dataset: ldos-comoda
  context: [time, daytype, season, location, weather, social, mood, physical, decision, interaction]
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: mean, label: Mean}
  - model: biased_mf
    label: BiasedMF
    shrinkage: 0
    factors: 20
    regularization: 1.2
    epochs: 20
    bias_regularization: 0.1
    search: {regularization: [0.07, 0.3, 1.2], epochs: [5, 10, 20, 30, 50, 100], bias_regularization: [0, 0.1, 1]}
  - model: tf
    label: TF
    shrinkage: 0
    factors: 20
    regularization: 0.01
    epochs: 7
    context_center: 0
    search: {regularization: [0, 0.01, 0.1], epochs: [3, 5, 7, 10, 15, 30], context_center: [0, 0.5, 1]}
  - model: bias_tf
    label: BiasTF
    shrinkage: 0
    factors: 20
    regularization: 0.3
    epochs: 20
    bias_regularization: 0.1
    search: {regularization: [0.07, 0.3, 1.2], epochs: [5, 10, 20, 30, 50, 100], bias_regularization: [0, 0.1, 1]}
  - model: tree_bias_tf
    label: Tree-BiasTF
    shrinkage: 0
    factors: 20
    min_gain: 0
    min_leaf: 50
    leaves: 4
    regularization: 1.2
    epochs: 20
    search: {leaves: [1, 2, 4, 8, 16, 32], regularization: [0.07, 0.3, 1.2], epochs: [10, 20, 40]}
  - model: fm
    label: FM
    inputs: []
    shrinkage: 0
    factors: 20
    learning_rate: 0.002
    regularization: 0.15
    epochs: 75
    bias_regularization: 1
    search: {regularization: [0.03, 0.15, 1], epochs: [20, 35, 50, 75, 110, 160], bias_regularization: [0.1, 1, 10]}
  - model: bayesian_fm
    label: BayesianFM
    inputs: []
    factors: 20
    prior_scale: 1
    context_prior_scale: 0.0001
    search: {prior_scale: [0.1, 1, 10], context_prior_scale: [0.0001, 0.003, 0.1]}
metrics: [rmse, mae]
sweep: {metric: rmse, method: grid, folds: 3}
