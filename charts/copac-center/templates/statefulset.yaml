# A StatefulSet starts a pod only once the one before has gone, so one center runs on the store.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "copac-center.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name | quote }}
  podManagementPolicy: Parallel  # or a pod that is not ready would hold up the upgrade that mends it
  selector:
    matchLabels: {{- include "copac-center.selector" (list $ "center") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "copac-center.selector" (list $ "center") | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "copac-center.pod" . | nindent 6 }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: center
          {{- include "copac-center.container" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          # Standard output has the live page's link, whose token must stay out of the cluster's logs.
          command: [sh, -c, exec copac center >/dev/null]
          env:
            - {name: COPAC_LISTEN, value: "0.0.0.0:7070"}
            - {name: COPAC_HTTP, value: "0.0.0.0:7071"}
            - {name: COPAC_STATE, value: /state/center}
            - {name: COPAC_CERTS, value: /kit}
            {{- include "copac-center.options" .Values.options | indent 12 }}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: http, containerPort: 7071}
          # The center answers only to its own names, and the pod's address is not one.
          startupProbe:
            httpGet: {path: /livez, port: http, httpHeaders: [{name: Host, value: localhost}]}
            periodSeconds: 2
            timeoutSeconds: 15
            failureThreshold: 1800  # an hour, in which to check or to upgrade a large store
          livenessProbe:
            httpGet: {path: /livez, port: http, httpHeaders: [{name: Host, value: localhost}]}
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 10
          readinessProbe:
            httpGet: {path: /healthz, port: http, httpHeaders: [{name: Host, value: localhost}]}
            periodSeconds: 10
            timeoutSeconds: 15
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: kit, mountPath: /kit, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- include "copac-center.volume" (list $ "state" .Values.state) | nindent 8 }}
        - name: kit
          secret:
            secretName: {{ include "copac-center.kit" . }}
            defaultMode: 288  # 0440
        - name: tmp
          emptyDir: {}
