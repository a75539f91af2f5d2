{{- range $component := include "tailrace.components" . | splitList " " }}
{{- $workload := dict "root" $ "component" $component }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tailrace.metadata" $workload | nindent 2 }}
spec:
  selector:
    {{- include "tailrace.selectorLabels" $workload | nindent 4 }}
  ports:
    {{- range $name, $port := include "tailrace.ports" $workload | fromYaml }}
    - name: {{ $name }}
      port: {{ $port }}
      targetPort: {{ $name }}
    {{- end }}
{{- end }}
