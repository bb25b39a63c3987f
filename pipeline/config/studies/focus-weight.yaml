# The weight of the focus loss.
pcam_focus_0_2: {base: pcam, focus_weight: 0.2}
pcam_focus_0_5: {base: pcam, focus_weight: 0.5}
pcam_focus_1_0: {base: pcam, focus_weight: 1.0}
pcam_focus_2_0: {base: pcam, focus_weight: 2.0}
