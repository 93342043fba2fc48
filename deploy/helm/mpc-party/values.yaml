# 0 or 1 for an evaluator, 2 for the helper.
party:
# As many as cluster.toml has.
lanes: 1

# Build it from the repository's Dockerfile, and push it to a registry of yours.
image: ""
imagePullSecrets: []

# The name of a Secret that holds identity.pem. The key never passes through Helm, which would store a copy.
identitySecret: ""
# The text of cluster.toml: --set-file cluster=cluster.toml
cluster: ""
# Fields of party.toml, such as require_approval or proxy.
settings: {}
drainSeconds: 30

# Each lane of an evaluator gets a Service. Its address, as the other organisations reach it, goes in cluster.toml.
service:
  type: ClusterIP
  port: 7100
  annotations: {}

# The peers, as a NetworkPolicy lists them, that may read /metrics. By default nobody may.
metricsFrom: []

storage:
  size: 20Gi
  className:

resources:
  requests: {cpu: "2", memory: 4Gi}
  limits: {memory: 4Gi}
nodeSelector: {}
tolerations: []
affinity: {}
