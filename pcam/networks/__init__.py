"""Stock timm networks: creating, running and freezing them, and stepping through a ViT."""
