"""What clients and model owners run."""
