{{- if .Values.networkPolicy.enabled }}
# With no rule for ingress, the player accepts nothing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "copac-site.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "copac-site.selector" (list $ "player") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: {{ int .Values.center.port }}}]
      {{- with .Values.networkPolicy.centerTo }}
      to: {{ toJson . }}
      {{- end }}
    {{- if .Values.database.url }}
    - ports: [{port: {{ int .Values.database.port }}}]
      {{- with .Values.networkPolicy.databaseTo }}
      to: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- with .Values.networkPolicy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
