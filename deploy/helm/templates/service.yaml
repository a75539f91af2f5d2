{{- /* Takes a workload, its "ports", the "service" values if it has any, and what tailrace.metadata takes. */}}
{{- define "tailrace.service" }}
{{- $service := .service | default dict }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tailrace.metadata" (merge (pick $service "annotations") .) | nindent 2 }}
spec:
  {{- range $key, $value := omit $service "annotations" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "tailrace.selectorLabels" . | nindent 4 }}
  ports:
    {{- range $name, $port := .ports }}
    - name: {{ $name }}
      port: {{ $port }}
      targetPort: {{ ternary $port $name (eq $name "proxy") }}
      {{- if and (eq $name "lookup") $.root.Values.config.lookup.tls }}
      appProtocol: https
      {{- end }}
    {{- end }}
{{- end }}

{{- range $component := include "tailrace.components" . | splitList " " }}
{{- $workload := dict "root" $ "component" $component }}
{{- $ports := include "tailrace.ports" $workload | fromYaml }}
{{- $service := ternary $.Values.gateway.service (dict) (eq $component "gateway") }}
{{- /* Kubernetes would refuse these midway through an upgrade, and dropping them could open a port that was meant to be restricted. */}}
{{- range $key, $types := dict "loadBalancerSourceRanges" (list "LoadBalancer") "loadBalancerClass" (list "LoadBalancer") "externalTrafficPolicy" (list "LoadBalancer" "NodePort") }}
  {{- if and (get $service $key) (not (has $service.type $types)) }}
    {{- fail (printf "gateway.service.%s cannot be set with the type %s: remove it, or set gateway.service.type to %s" $key ($service.type | default "ClusterIP") (join " or " $types)) }}
  {{- end }}
{{- end }}
{{- if has $service.type (list "LoadBalancer" "NodePort") }}
  {{- $gateway := $.Values.config.gateway }}
  {{- $guarded := or $gateway.bearer_token $gateway.bearer_token_file ($gateway.tls).client_ca_file $service.loadBalancerSourceRanges }}
  {{- if and (eq $service.type "LoadBalancer") (not $guarded) }}
    {{- fail "gateway.service.type LoadBalancer could let anyone write to Kafka: set config.gateway.bearer_token_file, config.gateway.tls.client_ca_file or gateway.service.loadBalancerSourceRanges" }}
  {{- end }}
  {{- /* The metrics have no login, so only the OTLP ports leave the cluster, in a Service of their own. */}}
  {{- $name := printf "%s-otlp" (include "tailrace.fullname" $) }}
  {{- include "tailrace.service" (dict "root" $ "component" $component "name" $name "ports" (omit $ports "http") "service" $service) }}
  {{- $service = dict }}
{{- end }}
{{- if eq $component "sampler" }}
  {{- /* A replica that is stopping waits for a last scrape, so Prometheus must still find it. */}}
  {{- $service = dict "publishNotReadyAddresses" true }}
{{- end }}
{{- include "tailrace.service" (dict "root" $ "component" $component "ports" $ports "service" $service) }}
{{- end }}
