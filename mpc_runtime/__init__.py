"""Secure two- and three-party inference."""
