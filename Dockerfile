# Any base with Python 3.11 or newer and its venv module. Without a registry, deploy/base-image.sh makes one.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}

ENV PATH=/opt/mpc/bin:$PATH PIP_NO_CACHE_DIR=1 NUMBA_CACHE_DIR=/cache/kernels XDG_CACHE_HOME=/cache

# The dependencies get a layer of their own, since they change far less often than the source.
COPY pyproject.toml /source/
RUN python3 -m venv /opt/mpc \
    && python -c "import tomllib; print(*tomllib.load(open('/source/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
       | pip install --quiet --requirement /dev/stdin

COPY README.md LICENSE /source/
COPY mpc_runtime /source/mpc_runtime
# A new volume takes its owner and mode from the folder that it is mounted on.
RUN pip install --quiet --no-deps /source \
    && useradd --uid 10001 --user-group --home-dir /tmp mpc \
    && install -d -o mpc -g mpc -m 700 /cache /party /state /cluster \
       /cluster/party0 /cluster/party1 /cluster/party2 /cluster/dealer /cluster/owner /cluster/client
USER 10001:10001

# On another kind of processor, a party compiles again before it reports ready.
RUN python -c "from mpc_runtime.model.runner import PROTOCOLS, prepare_process; \
    [prepare_process(1, protocol) for protocol in PROTOCOLS.values()]"

HEALTHCHECK --interval=5s --timeout=10s --start-period=5m CMD ["mpc-runtime", "ready", "/party"]
ENTRYPOINT ["mpc-runtime"]
CMD ["party", "/party"]
