"""What the stages that run a model share."""
