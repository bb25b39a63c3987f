"""One module for each stage of dvc.yaml: it reads files, calls pcam and writes files."""
