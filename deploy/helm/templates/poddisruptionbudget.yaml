{{- if .Values.podDisruptionBudget.enabled }}
{{- range $component := include "tailrace.components" . | splitList " " }}
{{- $workload := dict "root" $ "component" $component }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tailrace.metadata" $workload | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tailrace.selectorLabels" $workload | nindent 6 }}
{{- end }}
{{- end }}
