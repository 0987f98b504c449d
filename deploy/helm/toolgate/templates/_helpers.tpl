{{- define "toolgate.name" -}}
{{ .Values.fullnameOverride | default .Release.Name }}
{{- end }}

{{/* A Deployment's selector cannot be changed, so this must stay as it is. */}}
{{- define "toolgate.selector" -}}
app: {{ include "toolgate.name" . | quote }}
{{- end }}

{{- define "toolgate.labels" -}}
{{ include "toolgate.selector" . }}
app.kubernetes.io/name: toolgate
{{- end }}

{{/* Not empty if the store is Redis. */}}
{{- define "toolgate.hasRedis" -}}
{{ if (.Values.config.store).redis }}true{{ end }}
{{- end }}

{{- define "toolgate.claimName" -}}
{{ .Values.persistence.existingClaim | default .Values.persistence.name | default (include "toolgate.name" .) }}
{{- end }}

{{/* What the gateway's container shares with those that run before it. */}}
{{- define "toolgate.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- with .Values.env }}
env: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - { name: config, mountPath: /etc/toolgate, readOnly: true }
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
