{{/* Templates that take a "workload" get (dict "root" $ "component" "sampler", "gateway" or "lookup"). */}}

{{- define "tailrace.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-tailrace" .Release.Name) (contains "tailrace" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{/* The components that are on, separated by spaces. */}}
{{- define "tailrace.components" -}}
sampler{{ if .Values.gateway.enabled }} gateway{{ end }}{{ if .Values.lookup.enabled }} lookup{{ end }}
{{- end }}

{{/* Takes a workload. */}}
{{- define "tailrace.name" -}}
{{ include "tailrace.fullname" .root }}{{ if ne .component "sampler" }}-{{ .component }}{{ end }}
{{- end }}

{{- define "tailrace.releaseLabels" -}}
app.kubernetes.io/name: tailrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes a workload. */}}
{{- define "tailrace.selectorLabels" -}}
{{ include "tailrace.releaseLabels" .root }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/*
A workload's settings, as JSON: the top-level values, and over them those under the workload's own name.
Its labels and annotations add to the top-level ones. Any other value replaces the top-level one whole.
*/}}
{{- define "tailrace.settings" -}}
{{- $settings := omit .root.Values "config" "rules" "tenantRules" -}}
{{- $own := get .root.Values .component | default dict -}}
{{- range $key, $value := $own -}}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $settings $key $value }}{{ end -}}
{{- end -}}
{{- range $key := list "labels" "annotations" "podLabels" "podAnnotations" -}}
  {{- $_ := set $settings $key (merge (dict) (get $own $key | default dict) (get $.root.Values $key | default dict)) -}}
{{- end -}}
{{ toJson $settings }}
{{- end }}

{{/* Takes a workload, and optionally a "name" in place of the workload's, and further "labels" and "annotations". */}}
{{- define "tailrace.metadata" -}}
{{- $settings := include "tailrace.settings" . | fromJson -}}
{{- $labels := dict "app.kubernetes.io/version" .root.Chart.AppVersion "app.kubernetes.io/managed-by" .root.Release.Service -}}
name: {{ .name | default (include "tailrace.name" .) }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (include "tailrace.selectorLabels" . | fromYaml) $labels (.labels | default dict) $settings.labels | toYaml | nindent 2 }}
{{- with merge (dict) (.annotations | default dict) $settings.annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/*
Takes an autoscaled workload, and gives its live replica count if the manifest must repeat it.
Kubernetes resets the count to one when Helm stops setting it, unless a server-side apply finds that it has another owner.
From then on it is left out, because a count that the autoscaler has since changed would be a conflict.
Once a manifest has left it out, which the annotation records, so do the next ones. Otherwise a rollback would reset it.
A count of zero is left out too, because a HorizontalPodAutoscaler never scales up from there.
*/}}
{{- define "tailrace.replicasToKeep" -}}
{{- with lookup "apps/v1" "Deployment" .root.Release.Namespace (include "tailrace.name" .) -}}
  {{- $replicas := .spec.replicas -}}
  {{- if dig "annotations" "tailrace/replicas" "" .metadata }}{{ $replicas = 0 }}{{ end -}}
  {{- range .metadata.managedFields -}}
    {{- /* Helm's name as a manager varies with the program that runs it, so its entry is found by the selector. */ -}}
    {{- $fields := dig "fieldsV1" "f:spec" (dict) . -}}
    {{- if and (eq .operation "Apply") (hasKey $fields "f:selector") (not (hasKey $fields "f:replicas")) }}{{ $replicas = 0 }}{{ end -}}
  {{- end -}}
  {{- $replicas | default "" -}}
{{- end -}}
{{- end }}

{{- define "tailrace.image" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
{{ $image.repository }}{{ with $image.tag }}:{{ . }}{{ end }}@{{ $image.digest }}
{{- else -}}
{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end }}

{{/* The port of a host:port. */}}
{{- define "tailrace.port" -}}
{{ splitList ":" . | last }}
{{- end }}

{{/* A workload's ports, as a YAML map from name to number. The one called http has the metrics and the probes, in plain text. */}}
{{- define "tailrace.ports" -}}
{{- $config := .root.Values.config -}}
{{- if eq .component "lookup" }}
http: {{ include "tailrace.port" $config.lookup.metrics_listen }}
lookup: {{ include "tailrace.port" $config.lookup.listen }}
{{- with .root.Values.lookup.proxyPort }}
proxy: {{ . }}
{{- end }}
{{- else }}
http: {{ include "tailrace.port" $config.http.listen }}
{{- end }}
{{- if eq .component "gateway" }}
{{- range $protocol, $listener := pick $config.gateway "grpc" "http" }}
{{- if $listener.enabled }}
otlp-{{ $protocol }}: {{ include "tailrace.port" $listener.endpoint }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Where the pods find the files of tenantRules. */}}
{{- define "tailrace.tenantRulesDir" }}/etc/tenant-rules{{ end }}

{{/* A workload's config file. None gets another's part, so none needs that part's secrets. */}}
{{- define "tailrace.config" -}}
{{- $config := .root.Values.config -}}
{{- $_ := required "config.kafka.brokers is required" (first $config.kafka.brokers) -}}
{{- $_ = required "config.backends is required: at least one, with an endpoint, a traces_endpoint or a Kafka topic" (first $config.backends) -}}
{{- include "tailrace.refuseSecrets" (dict "path" "config" "value" $config) -}}
{{- $files := dict "rules_file" "rules.yaml" -}}
{{- if .root.Values.tenantRules -}}
  {{- if $config.tenant_rules_dir }}{{ fail "tenantRules and config.tenant_rules_dir are both set: the sampler reads one directory, so keep one" }}{{ end -}}
  {{- $_ = set $files "tenant_rules_dir" (include "tailrace.tenantRulesDir" .) -}}
{{- end -}}
{{- if eq .component "gateway" -}}
{{ pick $config "kafka" "tenant" "gateway" "http" "log" | toYaml }}
{{- else if eq .component "lookup" -}}
{{- $_ = required "config.lookup.callers is required with lookup.enabled, since lookup shows span content" (first ($config.lookup.callers | default list)) -}}
{{ merge (omit $config "gateway") $files | toYaml }}
{{- else -}}
{{ merge (omit $config "gateway" "lookup") $files | toYaml }}
{{- end -}}
{{- end }}

{{/* Fails if "value", or anything under it, is a secret written out: it would land in a ConfigMap. */}}
{{- define "tailrace.refuseSecrets" -}}
{{- if or (kindIs "map" .value) (kindIs "slice" .value) -}}
  {{- range $key, $value := .value -}}
    {{- include "tailrace.refuseSecrets" (dict "path" (printf "%s.%v" $.path $key) "value" $value) -}}
  {{- end -}}
{{- else if .value -}}
  {{- $variable := `\$\{(env:)?\w+(:-)?\}` -}}
  {{- $written := regexReplaceAll $variable (toString .value) "" -}}
  {{- $secretKey := regexMatch `(?i)\.(password|client_secret|bearer_token|token)$|\.(headers|endpoint_params)\..*(auth|key|token|secret|password|cookie|honeycomb-team)` .path -}}
  {{- $secretURL := regexMatch `(?i)://[^/@]*:[^/@]+@|https?://[^/@:]+@|://.*[?&][^=&]*(auth|key|token|secret|password)[^=&]*=[^&]` $written -}}
  {{- /* A scheme, such as Bearer or Api-Token, may stand before the variables. */ -}}
  {{- $reference := regexMatch (printf `^([\w-]+ )?(%s)+$` $variable) (toString .value) -}}
  {{- /* The keys of header_files are the names of headers, and its values are paths, whether written out or given as a default. */ -}}
  {{- $file := and (contains ".header_files." .path) (regexMatch `(^|:-)\.{0,2}/` $written) -}}
  {{- if or $secretURL (and $secretKey (not $reference) (not $file)) -}}
    {{- fail (printf "%s holds a secret: write ${env:NAME} there and add NAME to env with a secretKeyRef, or use a file from secrets" .path) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Narrows the PromQL in "text" to the series of the release "root". */}}
{{- define "tailrace.scope" -}}
{{- $monitoring := .root.Values.monitoring -}}
{{- $job := printf `namespace="%s",job="%s` .root.Release.Namespace (include "tailrace.fullname" .root) -}}
{{- $sampler := $monitoring.selector | default (printf `%s"` $job) -}}
{{- $gateway := $monitoring.gatewaySelector | default (printf `%s-gateway"` $job) -}}
{{- .text | replace `job="tailrace-gateway"` "GATEWAY_MATCHERS" | replace `job="tailrace"` $sampler | replace "GATEWAY_MATCHERS" $gateway -}}
{{- end }}
