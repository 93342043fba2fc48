"""Two evaluators, assisted by a helper that only sends. protocols/3pc.md specifies it, step by step."""
