"""The steps from a backbone to an adapted model. `pcam.adapt` and the stages both take them."""
