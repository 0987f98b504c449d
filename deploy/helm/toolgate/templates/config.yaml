{{- if hasKey (.Values.policies | default dict) "toolgate.yaml" }}
{{- fail "no policy can be named toolgate.yaml, which is the config" }}
{{- end }}
{{- if and .Values.existingConfigMap .Values.policies }}
{{- fail "with existingConfigMap, `policies` would not be used; put them in that ConfigMap" }}
{{- end }}
{{- if not .Values.existingConfigMap }}
# The config and the policies are in one ConfigMap, so that a change to both arrives at once.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "toolgate.name" . | quote }}
  labels: {{- include "toolgate.labels" . | nindent 4 }}
data:
  toolgate.yaml: |
    {{- include "toolgate.config" . | nindent 4 }}
  {{- range $name, $file := .Values.policies | default (dict "nothing.yaml" (dict "version" 1 "upstream" "*")) }}
  {{- if kindIs "string" $file }}
  {{ $name | quote }}: {{ toJson $file }}
  {{- else }}
  {{ $name | quote }}: |
    {{- ternary (toPrettyJson $file) (toYaml $file) (hasSuffix ".json" $name) | nindent 4 }}
  {{- end }}
  {{- end }}
{{- end }}
