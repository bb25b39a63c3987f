# DINOv2-S at 112 px with its top three blocks trained: minutes for each method, on two cores.
format_version: 1
preset: gpu

domains: {}
held_out: {}
sources: []
tasks: []
methods: [source_only, pcam, fftat]
seeds: [0]
embedded: []
watch: []

data:
  max_unreadable: 0.05
  class_mapping: {}

backbone:
  name: facebook/dinov2-small
  image_size: 112

preprocessing:
  centre_crop: 1.0

pretrain:
  steps: 40
  batch_size: 32
  lr: 5.0e-5
  head_lr: 5.0e-4
  frozen_blocks: 9

pairing:
  similarity_quantile: 0.1

adapt:
  steps: 60
  batch_size: 32
  lr: 5.0e-5
  head_lr: 5.0e-4
  frozen_blocks: 9
  rounds: 2

method:
  source_only: {}
  linear_probe:
    training: {head_lr: 5.0e-3, rounds: 1}
  cdtrans: {}
  pcam: {rollout: self, focus_at_prediction: true}
  tvt: {start: source}
  fftat: {start: source, fusion: 0.2}

runtime:
  device: auto

tracking:
  experiment: pcam
