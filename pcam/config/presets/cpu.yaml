# DINOv2-S at about 112 px, taught by two frozen encoders or by a labeller that learns the domain.
format_version: 1
preset: cpu

domains: {}
held_out: {}
sources: []
tasks: []
methods: [source_only, teacher, pcam, fftat]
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

teachers: # a download of 1.2 GB
  encoders: [facebook/dinov2-base, google/siglip-base-patch16-224]
  patches: facebook/dinov2-small # used only with target labels

pretrain:
  steps: 40
  batch_size: 32
  lr: 2.0e-5
  head_lr: 5.0e-4
  frozen_blocks: 9
  augmentation: {zoom: [1.0, 1.25], flip: true, colour: 0.4, greyscale: 0.2}

reference:
  views: 3

pairing:
  similarity_quantile: 0.0

adapt:
  by_size: {epochs: 2, min_steps: 80, max_steps: 1000} # unless steps or epochs is given
  batch_size: 16
  lr: 2.0e-5
  head_lr: 1.0e-3
  frozen_blocks: 9
  rounds: 2
  augmentation: {zoom: [1.0, 1.25], flip: true, colour: 0.4, greyscale: 0.2}

learning:
  closer_view: 1.5 # 168 px, where the source shows that its classes need them
  labeller: # trained only where the teachers are unsure
    by_size: {epochs: 8, min_steps: 240, max_steps: 2000}
    batch_size: 16
    lr: 3.0e-5
    head_lr: 1.0e-3
    hold: 0.6 # its own labels come late, and need a high rate too
    rounds: 12
    resolution: 0.875
    augmentation:
      zoom: [0.8, 1.35]
      stretch: 1.15
      rotate: 17
      fill: edge
      colour: 0.4
      greyscale: 0.2
      restyle: 0.4
      recolour: 0.5
      invert: 0.3
      blur: 0.3
      noise: 0.25
      erase: 0.5

method:
  source_only: {}
  linear_probe:
    training: {head_lr: 2.0e-3, rounds: 1}
  cdtrans: {}
  pcam:
    pairing: {with_teachers: true, labels: propagation, with_pretrained: true, pairs: every_target}
    locate_by: prototypes
    box_threshold: 0.5
    min_box_side: 0.4
    focus_at_prediction: true
    focus_weight: 0.1
  tvt: {start: source}
  fftat:
    start: source
    graph_blocks: 2 # the frozen blocks could not learn to bear it
    fusion: 0.2
    pseudo_label_weight: 1.0
    pseudo_labels: {with_teachers: true, labels: propagation, with_pretrained: true}
  self_training:
    pseudo_labels: {with_teachers: true, labels: propagation, with_pretrained: true}

runtime:
  device: auto
  scan_batch_size: 32

tracking:
  experiment: pcam
