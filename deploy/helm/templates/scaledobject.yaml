{{- if .Values.autoscaling.enabled }}
{{- $scaling := .Values.autoscaling }}
{{- $partitions := required "autoscaling.partitions is required: the topic's partition count" $scaling.partitions }}
{{- $max := min $partitions ($scaling.maxReplicas | default $partitions) }}
{{- $workload := dict "root" $ "component" "sampler" }}
{{- $_ := required "autoscaling needs resources.requests.cpu" (include "tailrace.settings" $workload | fromJson | dig "resources" "requests" "cpu" "") }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "tailrace.metadata" $workload | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "tailrace.fullname" . }}
  minReplicaCount: {{ min $scaling.minReplicas $max }}
  maxReplicaCount: {{ $max }}
  advanced:
    horizontalPodAutoscalerConfig:
      # Each step moves partitions, and their new owner reads a window again: do not react to that.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 60
          policies: [{type: Percent, value: 100, periodSeconds: 120}]
        scaleDown:
          stabilizationWindowSeconds: {{ $scaling.scaleDownAfterSeconds }}
          policies: [{type: Percent, value: 10, periodSeconds: 300}]
  triggers:
    # A fleet that has caught up has no lag, however hard it works.
    - type: cpu
      metricType: Utilization
      metadata:
        containerName: sampler # a sidecar's CPU says nothing of the load
        value: {{ quote $scaling.cpuUtilization }}

    {{- /* Each query's file, and its threshold. Resident memory rises to the limit at any load, so only Prometheus can tell of pressure. */}}
    {{- $queries := dict }}
    {{- if eq $scaling.trigger "prometheus" }}
    {{- $_ := required "autoscaling.prometheus.serverAddress is required" $scaling.prometheus.serverAddress }}
    {{- $_ := set $queries "unread-records" $scaling.prometheus.unreadRecordsPerReplica }}
    {{- end }}
    {{- if $scaling.prometheus.serverAddress }}
    {{- $_ := set $queries "memory-pressure" $scaling.memoryPressure }}
    {{- end }}
    {{- range $file, $target := $queries }}
    {{- with $scaling.prometheus }}
    {{- $threshold := int64 $target | toString }}
    {{- $query := regexReplaceAll `(?m)^#.*\n` ($.Files.Get (printf "files/%s.promql" $file)) "" | replace "$threshold" $threshold }}
    - type: prometheus
      name: {{ $file }}
      metricType: Value
      metadata:
        {{- /* With ignoreNullValues, a Prometheus that has lost the pods would report no load. */}}
        {{- merge (dict) .metadata (dict
              "serverAddress" .serverAddress
              "query" (include "tailrace.scope" (dict "root" $ "text" $query))
              "threshold" $threshold
              "ignoreNullValues" "false"
            ) | toYaml | nindent 8 }}
      {{- with .authenticationRef }}
      authenticationRef: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- end }}

    {{- if eq $scaling.trigger "kafka" }}
    {{- $kafka := .Values.config.kafka }}
    {{- $trigger := $scaling.kafka }}
    {{- /* Without a topic, KEDA adds up all that the group has commits for. */}}
    {{- $groups := list (dict "consumerGroup" $kafka.group_id) }}
    {{- if and (eq (len $kafka.topics) 1) (not (hasPrefix "^" (first $kafka.topics))) }}
    {{- $_ := set (first $groups) "topic" (first $kafka.topics) }}
    {{- end }}
    {{- if ne ($kafka.repartition | default "auto") "never" }}
    {{- /*
      The by-trace topic may not exist yet, and KEDA fails on a topic that it cannot find, so none is named.
      For a group without commits KEDA then looks at every topic, which the last two settings count as no lag.
    */}}
    {{- $groups = append $groups (dict
          "consumerGroup" (printf "%s.by-trace" $kafka.group_id)
          "offsetResetPolicy" "latest"
          "scaleToZeroOnInvalidOffset" "true"
        ) }}
    {{- end }}
    {{- range $groups }}
    - type: kafka
      metadata:
        {{- /* Committed lag holds the window, and a few seconds to export and commit. */}}
        {{- $metadata := merge . $trigger.metadata (dict
              "bootstrapServers" (join "," $kafka.brokers)
              "lagThreshold" (mul $trigger.recordsPerSecondPerReplica (add $trigger.decisionWaitSeconds 5) | toString)
              "offsetResetPolicy" ($kafka.initial_offset | default "earliest")
            ) | toYaml }}
        {{- if contains "${" $metadata }}
        {{- fail "KEDA cannot expand ${...}: write out config.kafka.group_id and topics, and the brokers there or in autoscaling.kafka.metadata.bootstrapServers" }}
        {{- end }}
        {{- $metadata | nindent 8 }}
      {{- with $trigger.authenticationRef }}
      authenticationRef: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- end }}
{{- end }}
