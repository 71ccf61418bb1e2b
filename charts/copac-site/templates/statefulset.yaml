# A StatefulSet starts a pod only once the one before has gone, so one player keeps the ledgers.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "copac-site.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name | quote }}
  podManagementPolicy: Parallel  # or a pod that is not ready would hold up the upgrade that mends it
  selector:
    matchLabels: {{- include "copac-site.selector" (list $ "player") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "copac-site.selector" (list $ "player") | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "copac-site.pod" . | nindent 6 }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: player
          {{- include "copac-site.container" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          args: [player]
          env:
            - {name: COPAC_STATE, value: /state/player}
            - {name: COPAC_CERTS, value: /kit}
            - {name: COPAC_PATIENCE, value: inf}
            {{- $host := .Values.center.host }}
            {{- if contains ":" $host }}
            {{- $host = printf "[%s]" $host }}
            {{- end }}
            {{- $options := dict "center" (printf "%s:%d" $host (int .Values.center.port)) }}
            {{- if .Values.database.url }}
            {{- $_ := set $options "data" .Values.database.url }}
            {{- $_ := set $options "query" .Values.database.query }}
            {{- else }}
            {{- $_ := set $options "data" (printf "/table/%s" .Values.table.file) }}
            {{- end }}
            {{- if .Values.dictionary }}
            {{- $_ := set $options "dictionary" "/dictionary/dictionary.toml" }}
            {{- end }}
            {{- include "copac-site.options" $options | indent 12 }}
            {{- include "copac-site.options" .Values.options | indent 12 }}
            {{- with .Values.database.passwordSecret }}
            - name: COPAC_DATABASE_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.database.passwordKey }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # A player is live while it reads its table and while the center is away.
          startupProbe:
            exec: {command: [copac, health, --live]}
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 60
          livenessProbe:
            exec: {command: [copac, health, --live]}
            periodSeconds: 60
            timeoutSeconds: 15
            failureThreshold: 5
          readinessProbe:
            exec: {command: [copac, health]}
            periodSeconds: 15
            timeoutSeconds: 15
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: kit, mountPath: /kit, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not .Values.database.url }}
            - {name: table, mountPath: /table, readOnly: true}
            {{- end }}
            {{- if .Values.dictionary }}
            - {name: dictionary, mountPath: /dictionary, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- include "copac-site.volume" (list $ "state" .Values.state) | nindent 8 }}
        - name: kit
          secret:
            secretName: {{ include "copac-site.kit" . }}
            defaultMode: 288  # 0440
        - name: tmp
          emptyDir: {}
        {{- if not .Values.database.url }}
        {{- $claim := dict "claimName" (printf "%s-table" .Release.Name) }}
        {{- $volume := deepCopy (.Values.table.volume | default (dict "persistentVolumeClaim" $claim)) }}
        {{- with $volume.persistentVolumeClaim }}
        {{- /* Otherwise fsGroup would change the group and the modes of the site's own files. */}}
        {{- $_ := set . "readOnly" true }}
        {{- end }}
        - name: table
          {{- toYaml $volume | nindent 10 }}
        {{- end }}
        {{- if .Values.dictionary }}
        - name: dictionary
          configMap:
            name: {{ .Release.Name }}-dictionary
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
