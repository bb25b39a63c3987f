# The cpu preset's recipe with DINOv2-B at 224 px, larger batches and more steps.
extends: cpu
backbone.name: facebook/dinov2-base
backbone.image_size: 224
pretrain.steps: 200
pretrain.batch_size: 64
adapt.by_size.epochs: 10
adapt.by_size.min_steps: 300
adapt.by_size.max_steps: 10000
adapt.batch_size: 32
adapt.rounds: 3
learning.closer_view: 1.0
learning.labeller.by_size.epochs: 20
learning.labeller.by_size.min_steps: 600
learning.labeller.by_size.max_steps: 15000
learning.labeller.batch_size: 32
runtime.scan_batch_size: 64
