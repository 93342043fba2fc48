{{- define "party.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "party.metadata" -}}
name: {{ .Release.Name }}
labels:
  {{- include "party.selector" . | nindent 2 }}
{{- end }}

{{/* Helm reads every number in a values file as a float, which party.toml would refuse for a count. */}}
{{- define "party.settings" -}}
{{- range $name, $value := .Values.settings }}
{{ $name }} = {{ toJson $value }}
{{- end }}
{{- end }}
