"""PCaM's progressive focus: rollout, boxes and the focus loss."""
