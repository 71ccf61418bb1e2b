apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "copac-center.labels" . | nindent 4 }}
spec:
  selector: {{- include "copac-center.selector" (list $ "center") | nindent 4 }}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc, appProtocol: tcp}
    - {name: http, port: 7071, targetPort: http, appProtocol: tcp}
{{- if .Values.external.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-external
  labels: {{- include "copac-center.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.external.annotations }}
spec:
  type: {{ .Values.external.type }}
  selector: {{- include "copac-center.selector" (list $ "center") | nindent 4 }}
  ports:
    - {name: grpc, port: {{ int .Values.external.port }}, targetPort: grpc, appProtocol: tcp}
{{- end }}
