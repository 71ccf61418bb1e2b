{{- if .Values.dictionary }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dictionary
  labels: {{- include "copac-site.labels" . | nindent 4 }}
data:
  dictionary.toml: {{ toJson .Values.dictionary }}
{{- end }}
