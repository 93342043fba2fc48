"""The server that a party runs."""
