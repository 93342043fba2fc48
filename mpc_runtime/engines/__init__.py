"""The primitives on shares: once for each protocol, and once in the clear."""
