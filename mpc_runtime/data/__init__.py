"""Users' files: reading inputs, running them in batches, and writing results. All of it stays on the client."""
