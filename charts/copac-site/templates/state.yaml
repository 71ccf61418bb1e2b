{{ include "copac-site.claim" (list $ "state" .Values.state) }}
