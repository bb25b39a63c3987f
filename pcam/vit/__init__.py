"""Stock timm Vision Transformers: creating them, loading them and stepping through them."""
