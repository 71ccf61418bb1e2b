{{- if .Values.monitoring.enabled }}
{{- $host := .Values.monitoring.host | default (printf "%s.%s.svc" .Release.Name .Release.Namespace) }}
{{- $labels := merge (include "copac-center.labels" . | fromYaml) .Values.monitoring.labels }}
{{- $own := printf "{namespace=%q, service=%q}" .Release.Namespace .Release.Name }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Chart.Name }}
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  endpoints:
    - port: http
      path: /metrics
      scheme: https
      interval: {{ quote .Values.monitoring.interval }}
      authorization:
        credentials: {name: {{ include "copac-center.kit" . }}, key: token}
      tlsConfig:
        ca:
          secret: {name: {{ include "copac-center.kit" . }}, key: ca.pem}
      # The center answers only to its own names, and the pod's address is not one.
      relabelings:
        - {action: replace, targetLabel: __address__, replacement: {{ printf "%s:7071" $host | quote }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{ toJson $labels }}
spec:
  groups:
    - name: copac
      rules:
        - alert: CopacCenterDown
          expr: {{ printf "absent(up%s == 1)" $own | quote }}
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The center does not answer.
        - alert: CopacSiteAway
          expr: {{ printf "copac_site_connected%s == 0" $own | quote }}
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: {{ quote "The player of {{ $labels.site }} is not connected." }}
        - alert: CopacCertificateExpiring
          expr: {{ printf "copac_certificate_expiry_timestamp_seconds%s - time() < 30 * 86400" $own | quote }}
          labels: {severity: warning}
          annotations:
            summary: {{ quote "The certificate of {{ $labels.holder }} expires within 30 days." }}
{{- end }}
