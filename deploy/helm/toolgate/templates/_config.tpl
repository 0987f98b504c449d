{{/* The text of toolgate.yaml. */}}
{{- define "toolgate.config" -}}
{{- $config := deepCopy .Values.config }}
{{- $store := $config.store | default dict }}
{{- if or $config.listen $config.admin $config.policies $store.file }}
{{- fail "the chart sets config.listen, config.admin, config.policies and config.store.file itself, so leave them out" }}
{{- end }}
{{- range list ($store.redis).password (($store.redis).sentinel).password $config.seal_key }}
{{- if and . (not (contains "${" (toString .))) }}
{{- fail "a password or a key in `config` would be stored in a ConfigMap; put it in a Secret, name that in existingSecrets, and write ${secrets.NAME}" }}
{{- end }}
{{- end }}
{{- if regexMatch `://[^/"]*:[^/"$]+@` (toJson $config) }}
{{- fail "a password in a URL in `config` would be stored in a ConfigMap; use `password: ${secrets.NAME}`" }}
{{- end }}
{{- with ($config.audit).file }}
{{- if not (hasPrefix "/" .) }}
{{- fail "config.audit.file would be in the read-only ConfigMap; leave it out to log to standard output, or name a path on a volume" }}
{{- end }}
{{- end }}

{{- $fixed := dict "version" 1 "listen" "0.0.0.0:8080" "admin" (dict "listen" "0.0.0.0:9090") "policies" "." }}
{{- if $store.redis }}
{{- $store = merge $store .Values.quotas.redis }}
{{- else }}
{{- $store = merge $store .Values.quotas.embedded (dict "file" "/var/lib/toolgate/toolgate.db") }}
{{- end }}
{{- $config = merge (dict "store" $store) $fixed (omit $config "store") }}

{{- if not $config.public_url }}
{{- $service := printf "%s://%s.%s.svc:8080" (ternary "http" "https" (empty $config.tls)) (include "toolgate.name" .) .Release.Namespace }}
{{- $_ := set $config "public_url" (ternary (printf "https://%s" .Values.ingress.host) $service .Values.ingress.enabled) }}
{{- end }}
{{- if not $config.auth }}
{{- /* No key has this hash. */}}
{{- $_ := set $config "auth" (dict "api_keys" (list (dict "subject" "nobody" "sha256" (repeat 64 "0")))) }}
{{- end }}
{{- if not $config.upstreams }}
{{- $_ := set $config "upstreams" (dict "server" (dict "url" "http://127.0.0.1:9000/mcp")) }}
{{- end }}
{{- toYaml $config }}
{{- end }}
