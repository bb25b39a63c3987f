# MNIST to the UCI digits, with a small ViT trained from scratch.
# docs/configuration.md lists every setting.
format_version: 1
preset: digits

domains:
  mnist: data/digits/mnist
  uci: data/digits/uci
held_out: {}
sources: [mnist]
tasks:
  - {source: mnist, target: uci}
methods: [source_only, pcam, fftat]
seeds: [0]
embedded: [digits]
watch: []

data:
  max_unreadable: 0.05
  class_mapping: {}

backbone:
  name: vit_tiny_patch16_224
  weights: random
  image_size: 24
  options: {patch_size: 4, embed_dim: 64, depth: 4, num_heads: 4, mlp_ratio: 2}

preprocessing:
  centre_crop: 1.0

pretrain:
  steps: 1200
  batch_size: 64
  lr: 2.0e-3
  weight_decay: 0.05
  label_smoothing: 0.1
  augmentation: {zoom: [1.0, 1.5], stretch: 1.3}

pairing:
  similarity_quantile: 0.1

adapt:
  steps: 400
  batch_size: 64
  lr: 5.0e-4
  weight_decay: 0.05
  rounds: 4
  augmentation: {zoom: [1.0, 1.2]}

method:
  source_only: {}
  linear_probe: {start: source}
  cdtrans: {}
  pcam: {rollout: self, zooms: 1}
  tvt: {start: source}
  fftat: {start: source}

runtime:
  device: auto

tracking:
  experiment: pcam
