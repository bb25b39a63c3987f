"""Sending results to MLflow. Files are the record, and every call here is safe to repeat."""
