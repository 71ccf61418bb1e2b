{{- if .Values.backup.enabled }}
{{- include "copac-center.claim" (list $ "backups" .Values.backup.volume) }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ .Release.Name }}-backup
  labels: {{- include "copac-center.labels" . | nindent 4 }}
spec:
  schedule: {{ quote .Values.backup.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 7200  # so that one which finds no center holds up no later one
      template:
        metadata:
          labels: {{- include "copac-center.selector" (list $ "backup") | nindent 12 }}
        spec:
          {{- include "copac-center.pod" . | nindent 10 }}
          restartPolicy: Never
          # The volume is attached to the center's node, and SQLite's readers share its memory.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {{- include "copac-center.selector" (list $ "center") | nindent 22 }}
          containers:
            - name: backup
              {{- include "copac-center.container" . | nindent 14 }}
              resources: {{ toJson .Values.backup.resources }}
              # A copy gets its date only once it is whole, and only then are older ones deleted.
              command:
                - sh
                - -ec
                - |
                  cd /backups
                  rm -rf partial
                  copac backup --state /state/center --out partial >/dev/null
                  name=center-`date -u +%Y%m%dT%H%M%S.%3NZ`
                  mv -T partial "$name"
                  ls -d center-* | head -n -{{ int .Values.backup.keep }} | xargs -r rm -r
                  echo "Wrote $name."
              volumeMounts:
                - {name: state, mountPath: /state}
                - {name: backups, mountPath: /backups}
          volumes:
            {{- include "copac-center.volume" (list $ "state" .Values.state) | nindent 12 }}
            {{- include "copac-center.volume" (list $ "backups" .Values.backup.volume) | nindent 12 }}
{{- end }}
