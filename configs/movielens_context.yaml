# Six rating models on MovieLens 100K, with the time of day, weekday and month as context.
# All models have 20 factors. `sweep` runs a grid search of 27 points for each SGD model, and of
# 3 points for BayesianFM, which is far more expensive to train.
# As in the paper, the models use only user, item and context (see `inputs`), and no `shrinkage`.
data:
  dataset: ml-100k
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: mean, label: Mean}
  - model: biased_mf
    label: BiasedMF
    shrinkage: 0
    factors: 20
    regularization: 0.11
    epochs: 80
    bias_regularization: 0.03
    search: {regularization: [0.095, 0.11, 0.13], epochs: [40, 80, 160], bias_regularization: [0, 0.03, 0.3]}
  - model: tf
    label: TF
    shrinkage: 0
    factors: 20
    regularization: 0.1
    epochs: 40
    context_center: 1
    search: {regularization: [0.08, 0.1, 0.12], epochs: [20, 40, 80], context_center: [0, 0.5, 1]}
  - model: bias_tf
    label: BiasTF
    shrinkage: 0
    factors: 20
    regularization: 0.11
    epochs: 80
    bias_regularization: 0.03
    search: {regularization: [0.095, 0.11, 0.13], epochs: [40, 80, 160], bias_regularization: [0, 0.03, 0.3]}
  - model: tree_bias_tf
    label: Tree-BiasTF
    shrinkage: 0
    factors: 20
    min_gain: 0
    bias_regularization: 0.03
    epochs: 80
    leaves: 16
    regularization: 0.11
    search: {leaves: [1, 2, 4, 8, 16, 32, 64, 128, 256], regularization: [0.095, 0.11, 0.13]}
  - model: fm
    label: FM
    inputs: []
    shrinkage: 0
    factors: 20
    regularization: 0.11
    epochs: 80
    bias_regularization: 0.1
    search: {regularization: [0.095, 0.11, 0.125], epochs: [40, 80, 160], bias_regularization: [0, 0.1, 0.3]}
  - model: bayesian_fm
    label: BayesianFM
    inputs: []
    factors: 20
    prior_scale: 0.3
    search: {prior_scale: [0.03, 0.3, 3]}
metrics: [rmse, mae]
sweep: {metric: rmse, method: grid, validation: 0.15}
