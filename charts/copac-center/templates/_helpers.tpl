{{/* Labels that select this release's pods of one component. Takes (list $ "COMPONENT"). */}}
{{- define "copac-center.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "copac-center.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "copac-center.kit" -}}
{{ .Values.kitSecret | default (printf "%s-kit" .Release.Name) | quote }}
{{- end }}

{{/* A claim that outlives the release. Takes (list $ "NAME" VALUES). */}}
{{- define "copac-center.claim" -}}
{{- $values := last . }}
{{- if not $values.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ (first .).Release.Name }}-{{ index . 1 }}
  labels: {{- include "copac-center.labels" (first .) | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $values.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote $values.size }}
{{- end }}
{{- end }}

{{/* The volume of that claim, or of an existing one. Takes the same. */}}
{{- define "copac-center.volume" -}}
- name: {{ index . 1 }}
  persistentVolumeClaim:
    claimName: {{ (last .).existingClaim | default (printf "%s-%s" (first .).Release.Name (index . 1)) | quote }}
{{- end }}

{{/* What every pod has. With the next, it meets the restricted Pod Security Standard. */}}
{{- define "copac-center.pod" -}}
automountServiceAccountToken: false
# A Service named copac-... would set COPAC_... variables, which copac reads as options.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int .Values.user }}
  runAsGroup: {{ int .Values.user }}
  fsGroup: {{ int .Values.user }}
  # Otherwise each start would open the private files of the state to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "copac-center.container" -}}
image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/*
Turns a map of options into COPAC_* variables. A list has an item on each line. A dollar sign is
doubled, or Kubernetes would expand $(NAME) in it.
*/}}
{{- define "copac-center.options" -}}
{{- range $name, $value := . }}
{{- if kindIs "slice" $value }}
{{- $value = join "\n" $value }}
{{- else if not (kindIs "string" $value) }}
{{- $value = toJson $value }}
{{- end }}
- name: COPAC_{{ $name | upper | replace "-" "_" }}
  value: {{ $value | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}
