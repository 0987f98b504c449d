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
  {{- range $name, $text := .Values.policies | default (dict "nothing.yaml" "version: 1\nupstream: '*'\n") }}
  {{ $name | quote }}: {{ toJson $text }}
  {{- end }}
{{- end }}
