apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tailrace.metadata" (dict "root" $ "component" "sampler") | nindent 2 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
