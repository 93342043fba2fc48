apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "party.metadata" . | nindent 2 }}
data:
  cluster.toml: {{ toJson .Values.cluster }}
  party.toml: {{ include "party.settings" . | toJson }}
