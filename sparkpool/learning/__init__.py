"""Training, evaluating and applying predictors.

`Predictor`, `TextClassifier`, `KClustersForest` and its `Trees` must stay in their modules at this level,
because users' pickles refer to them by module name.
"""
