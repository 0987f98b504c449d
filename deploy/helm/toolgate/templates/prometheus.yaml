{{- $labels := merge (include "toolgate.labels" . | fromYaml) (.Values.prometheus.labels | default dict) }}
{{- if .Values.prometheus.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "toolgate.name" . | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "toolgate.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - { port: admin, path: /metrics }
{{- end }}
{{- if .Values.prometheus.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "toolgate.name" . | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
