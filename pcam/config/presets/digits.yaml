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
  image_size: 12 # near the target's 8, so that both domains are about as blurred
  options: {patch_size: 3, embed_dim: 64, depth: 4, num_heads: 4, mlp_ratio: 2}

preprocessing:
  centre_crop: 1.0

pretrain:
  steps: 1500
  batch_size: 64
  lr: 2.0e-3
  weight_decay: 0.05
  label_smoothing: 0.1
  augmentation: {zoom: [1.2, 1.5], shift: 0.5, stretch: 1.2, rotate: 10}

pairing:
  similarity_quantile: 0.1

adapt:
  steps: 400
  batch_size: 64
  lr: 1.0e-3
  weight_decay: 0.05
  rounds: 5
  augmentation: {zoom: [0.95, 1.4], shift: 0.5, stretch: 1.2, rotate: 10}

method:
  source_only: {}
  linear_probe: {start: source}
  cdtrans: {}
  pcam:
    # Here `with_pretrained` joins the untrained ViT's features, which stay close to the pixels.
    pairing: {labels: propagation, with_pretrained: true, equal_classes: true, pairs: every_target}
    locate_by: prototypes
    focus_weight: 0.05
  tvt: {start: source, clustering_weight: 0.5}
  fftat:
    start: source
    clustering_weight: 0.5
    fusion: 0.2
    pseudo_label_weight: 1.0
    pseudo_labels: {labels: propagation, with_pretrained: true, equal_classes: true}

runtime:
  device: auto
  scan_batch_size: 128

tracking:
  experiment: pcam
