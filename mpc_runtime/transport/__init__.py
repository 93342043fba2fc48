"""Counted channels between parties, over gRPC or in memory."""

import os

# gRPC's own log lines would break a party's JSON log, and say again on a client's terminal what its error says.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
