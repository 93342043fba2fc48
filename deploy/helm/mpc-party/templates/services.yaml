{{- if lt (int .Values.party) 2 }}
{{- range $lane := until (int .Values.lanes) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ $lane }}
  labels:
    {{- include "party.selector" $ | nindent 4 }}
  annotations: {{ toJson $.Values.service.annotations }}
spec:
  type: {{ $.Values.service.type }}
  selector:
    statefulset.kubernetes.io/pod-name: {{ $.Release.Name }}-{{ $lane }}
  ports:
    # TLS ends in the pod, so a load balancer must pass TCP through.
    - {name: grpc, port: {{ $.Values.service.port }}, targetPort: grpc}
{{- end }}
{{- end }}
