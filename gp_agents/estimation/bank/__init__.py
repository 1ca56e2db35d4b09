"""The belief about a plant that nobody has seen: a bank of simple hypotheses, weighed by evidence.

`grid` lists the hypotheses, and `responses` makes their regressors, to which `disturbances` adds
some. `filters` learns their weights and `judging` their odds, in the arrays of `layout`. `outlook`
forecasts with them, and `estimator` is the object that a controller holds.
"""
