"""What a model keeps of the images that it knows, to notice others."""
