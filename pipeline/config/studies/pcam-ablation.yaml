# PCaM less one part at a time, between CDTrans and the whole method.
cdtrans: {}
pcam: {}
pcam_no_crop: {base: pcam, crop: false}
pcam_weigh_patches: {base: pcam, crop: false, weigh_patches: true}
pcam_self_rollout: {base: pcam, locate_by: rollout, rollout: self, box_threshold: 0.3, min_box_side: 0.5}
pcam_no_focus_loss: {base: pcam, focus_weight: 0}
