"""Counted channels between parties, over gRPC or in memory."""
