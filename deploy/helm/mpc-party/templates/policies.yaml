apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "party.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "party.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if lt (int .Values.party) 2 }}
    - ports: [{port: grpc}]
    {{- end }}
    {{- with .Values.metricsFrom }}
    - ports: [{port: metrics}]
      from: {{ toJson . }}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "party.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "party.selector" . | nindent 6 }}
