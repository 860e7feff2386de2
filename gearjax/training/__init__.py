"""From a config and a fold to trained networks.

To follow one training, read `fit.fit`, then `descent.GradientDescent.fit` for the loop over epochs,
and then `step.train_epoch` and `step.train_step`, which hold the whole step for one seed.
"""
