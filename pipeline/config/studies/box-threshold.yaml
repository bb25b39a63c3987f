# The threshold on the rollout, which the paper calls beta.
pcam_threshold_05: {base: pcam, locate_by: rollout, box_threshold: 0.05}
pcam_threshold_10: {base: pcam, locate_by: rollout, box_threshold: 0.1}
pcam_threshold_20: {base: pcam, locate_by: rollout, box_threshold: 0.2}
pcam_threshold_30: {base: pcam, locate_by: rollout, box_threshold: 0.3}
pcam_threshold_50: {base: pcam, locate_by: rollout, box_threshold: 0.5}
