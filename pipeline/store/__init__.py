"""The workspace on disk: where things lie, and the typed records that pass between stages."""
