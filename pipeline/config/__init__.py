"""A workspace's params.yaml and dvc.yaml: making, checking and editing them."""
