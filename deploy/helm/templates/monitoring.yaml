{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tailrace.metadata" (dict "root" $ "component" "sampler" "labels" $monitoring.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tailrace.releaseLabels" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $monitoring.serviceMonitor.interval }}
{{- end }}

{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tailrace.metadata" (dict "root" $ "component" "sampler" "labels" $monitoring.prometheusRule.labels) | nindent 2 }}
spec:
  {{- include "tailrace.scope" (dict "root" $ "text" (.Files.Get "files/alerts.yaml")) | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tailrace.metadata" (dict "root" $ "component" "sampler" "suffix" "-dashboard" "labels" $monitoring.dashboard.labels) | nindent 2 }}
data:
  tailrace.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
