# FFTAT less one part at a time, between TVT and the whole method.
tvt: {}
fftat: {}
fftat_no_graph: {base: fftat, graph: false}
fftat_no_fusion: {base: fftat, fusion: 0}
fftat_no_target_loss: {base: fftat, pseudo_label_weight: 0}
