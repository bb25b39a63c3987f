"""Finding images and their labels in folders, list files and tables."""
