"""Random oblivious transfers in both directions, from nothing but the channel."""
