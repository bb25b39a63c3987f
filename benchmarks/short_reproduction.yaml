# The office31-small preset's adaptation, shortened for two cores. The source models stay whole.
adapt.epochs: 3
adapt.rounds: 2
method.pcam.refresh_boxes: false
method.cdtrans.training.epochs: 5
method.cdtrans_short: {base: cdtrans, training: {epochs: 3}}
