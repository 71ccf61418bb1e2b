# The operator's command, inside the cluster. install.sh fills in the image and the number of sites.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  backoffLimit: 6  # the center may not be up yet
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: "@IMAGE@"
          imagePullPolicy: IfNotPresent
          args: [run, --center, "center:7070", --certs, /kit, --sites, "@SITES@", --out, /tmp/out]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kit, mountPath: /kit, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: kit
          secret:
            secretName: operator-kit
            defaultMode: 288  # 0440
        - name: tmp
          emptyDir: {}
