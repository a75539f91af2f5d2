{{- range $component := include "tailrace.components" . | splitList " " }}
{{- $workload := dict "root" $ "component" $component }}
{{- $sampler := eq $component "sampler" }}
{{- $settings := include "tailrace.settings" $workload | fromJson }}
{{- $scaled := get (dict "sampler" $.Values.autoscaling.enabled "gateway" $.Values.gateway.autoscaling.enabled) $component }}
{{- $replicas := toString $settings.replicas }}
{{- if $scaled }}{{ $replicas = include "tailrace.replicasToKeep" $workload }}{{ end }}
{{- $annotations := dict }}
{{- if not $replicas }}{{ $annotations = dict "tailrace/replicas" "left to the autoscaler" }}{{ end }}
{{- $tenantRules := and $.Values.tenantRules (ne $component "gateway") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tailrace.metadata" (merge (dict "annotations" $annotations) $workload) | nindent 2 }}
spec:
  {{- with $replicas }}
  replicas: {{ . }}
  {{- end }}
  # A pod that cannot start, say for a mistake in the config, never replaces one that works.
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "tailrace.selectorLabels" $workload | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tailrace.selectorLabels" $workload | fromYaml) $settings.podLabels $settings.labels | toYaml | nindent 8 }}
      annotations:
        # The rules are left out: the sampler reloads them.
        checksum/config: {{ include "tailrace.config" $workload | sha256sum | quote }}
        {{- with $settings.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $settings.serviceAccountName | default (include "tailrace.fullname" $) | quote }}
      automountServiceAccountToken: {{ $settings.automountServiceAccountToken }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $settings.terminationGracePeriodSeconds }}
      securityContext: {{ toJson $settings.podSecurityContext }}
      {{- range $key, $value := pick $settings "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "initContainers" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range $settings.topologySpreadKeys }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tailrace.selectorLabels" $workload | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ $component }}
          image: {{ include "tailrace.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [{{ ternary "run" $component $sampler }}]
          env:
            # A variable rather than a flag, so that the tools find it under kubectl exec.
            - {name: SAMPLER_CONFIG, value: /etc/tailrace/sampler.yaml}
            {{- with $settings.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with $settings.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            {{- /* The port called proxy is an extra container's. */}}
            {{- range $name, $port := omit (include "tailrace.ports" $workload | fromYaml) "proxy" }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          # /healthz depends on nothing outside the process, so no outage restarts a pod.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if not $sampler }}
          # Clients keep arriving until every node has seen the endpoint go.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources: {{ toJson $settings.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tailrace, readOnly: true}
            - {name: tmp, mountPath: /tmp} # for tools run with kubectl exec
            {{- if $tenantRules }}
            - {name: tenant-rules, mountPath: {{ include "tailrace.tenantRulesDir" $ }}, readOnly: true}
            {{- end }}
            {{- range $i, $name := $settings.secrets }}
            - {name: secret-{{ $i }}, mountPath: /etc/secrets/{{ $name }}, readOnly: true}
            {{- end }}
            {{- with $settings.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- with $settings.extraContainers }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: config
          configMap: {name: {{ include "tailrace.name" $workload }}}
        {{- if $tenantRules }}
        - name: tenant-rules
          configMap: {name: {{ include "tailrace.fullname" $ }}-tenant-rules}
        {{- end }}
        {{- range $i, $name := $settings.secrets }}
        - name: secret-{{ $i }}
          secret: {secretName: {{ quote $name }}}
        {{- end }}
        {{- with $settings.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
