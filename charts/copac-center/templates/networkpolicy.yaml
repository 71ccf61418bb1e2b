{{- if .Values.networkPolicy.enabled }}
# With no rule for egress, neither the center nor a backup can dial out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "copac-center.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: {{ .Chart.Name }}
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7070}]
      {{- with .Values.networkPolicy.grpcFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- with .Values.networkPolicy.httpFrom }}
    - ports: [{port: 7071}]
      from: {{ toJson . }}
    {{- end }}
    {{- if .Values.monitoring.enabled }}
    - ports: [{port: 7071}]
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote .Values.monitoring.namespace }}
    {{- end }}
{{- end }}
