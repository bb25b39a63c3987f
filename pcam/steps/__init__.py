"""The recipe, once. `pcam.adapt` takes its steps in memory, and the stages take them on files.

They are `index`, `preflight`, `pretrain`, `extract`, `label`, `pair`, `adapt` and `judge`.
Before `extract`, `pcam.encoders` gives each domain's features in the backbone and the teachers.
"""
