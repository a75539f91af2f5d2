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
      {{- $countsSpans := or (dig "span_metrics" "enabled" false $.Values.config) (dig "service_graph" "enabled" false $.Values.config) }}
      interval: {{ $monitoring.serviceMonitor.interval | default (empty $countsSpans | ternary "15s" "5s") }}
{{- end }}

{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tailrace.metadata" (dict "root" $ "component" "sampler" "labels" $monitoring.prometheusRule.labels) | nindent 2 }}
spec:
  {{- $spec := include "tailrace.scope" (dict "root" $ "text" (.Files.Get "files/alerts.yaml")) | fromYaml }}
  {{- $changes := $monitoring.prometheusRule.alerts | default dict }}
  {{- $labels := $monitoring.prometheusRule.alertLabels | default dict }}
  {{- $unknown := deepCopy $changes }}
  {{- range $group := $spec.groups }}
    {{- $rules := list }}
    {{- range $rule := $group.rules }}
      {{- $_ := unset $unknown $rule.alert }}
      {{- $own := get $changes $rule.alert | default dict }}
      {{- if dig "enabled" true $own }}
        {{- $rules = append $rules (mergeOverwrite $rule (dict "labels" $labels) (omit $own "enabled")) }}
      {{- end }}
    {{- end }}
    {{- $_ := set $group "rules" $rules }}
  {{- end }}
  {{- range $name, $_ := $unknown }}
    {{- fail (printf "monitoring.prometheusRule.alerts.%s: there is no such alert; files/alerts.yaml lists them" $name) }}
  {{- end }}
  {{- toYaml $spec | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tailrace.metadata" (dict "root" $ "component" "sampler" "name" (printf "%s-dashboard" (include "tailrace.fullname" .)) "labels" $monitoring.dashboard.labels) | nindent 2 }}
data:
  tailrace.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
