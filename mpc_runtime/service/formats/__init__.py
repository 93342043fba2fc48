"""The files that owners, clients and parties write. See docs/stored-formats.md."""
