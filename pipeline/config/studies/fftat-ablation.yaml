# FFTAT less one part at a time, between TVT and the whole method. Then its two published forms.
tvt: {}
fftat: {}
fftat_no_graph: {base: fftat, graph: false}
fftat_no_fusion: {base: fftat, fusion: 0}
fftat_no_target_loss: {base: fftat, pseudo_label_weight: 0}
fftat_as_printed: {base: fftat, graph_form: paper, fuse_after_norm: false, fusion: 1, fusion_strength: 1}
fftat_of_authors: {base: fftat, graph_form: program, fuse_after_norm: true, fusion: 1, fusion_strength: 1}
