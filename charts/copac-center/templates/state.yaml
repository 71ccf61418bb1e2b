{{ include "copac-center.claim" (list $ "state" .Values.state) }}
