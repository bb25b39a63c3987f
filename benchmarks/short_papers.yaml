# The office31 preset's methods at a scale for two cores. All have one backbone, start from the
# source model, and train every block with the same settings.
seeds: [0, 1, 2]
backbone: {name: facebook/dinov2-small, image_size: 84}
pretrain: {steps: 40, batch_size: 32, lr: 1.0e-5, head_lr: 1.0e-3, label_smoothing: 0.1}
adapt: {steps: 60, batch_size: 16, lr: 1.0e-5, head_lr: 1.0e-3, rounds: 2}
pretrain.augmentation: {zoom: [1.143, 1.143], flip: true, checked: false}
adapt.augmentation: {zoom: [1.143, 1.143], flip: true, checked: false}
method.cdtrans: {}
method.tvt: {start: source}
method.fftat: {start: source, fusion_strength: 0.25}
method.fftat_unfused: {base: fftat, fusion: 0}
method.fftat_as_printed: {base: fftat, fusion_strength: 1}
method.fftat_of_authors: {base: fftat, fusion_strength: 1, graph_form: program, fuse_after_norm: true}
method.fftat_of_authors_weak: {base: fftat, graph_form: program, fuse_after_norm: true}
runtime.scan_batch_size: 32
