"""Pretrained networks: loading them, storing their features, and searching those."""
