#!/bin/sh
# Regenerates mpc_runtime/service/party_pb2.py and its type stubs.
# Generated code refuses a protobuf older than its generator, so this uses the oldest tools that pyproject.toml allows.
set -eu
cd "$(dirname "$0")/.."
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
python3 -m venv "$tools"
"$tools/bin/pip" install --quiet grpcio-tools==1.75.0 protobuf==6.31.1
"$tools/bin/python" -m grpc_tools.protoc -Impc_runtime/service=protocols --python_out=. --pyi_out=. protocols/party.proto
