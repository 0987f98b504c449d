apiVersion: v1
kind: Service
metadata:
  name: {{ include "toolgate.name" . | quote }}
  labels: {{- include "toolgate.labels" . | nindent 4 }}
spec:
  selector: {{- include "toolgate.selector" . | nindent 4 }}
  ports:
    - { name: mcp, port: 8080, targetPort: mcp }
{{- if .Values.networkPolicy.enabled }}
---
# Even a server that listens on every address can then be reached only through the gateway.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "toolgate.name" . | quote }}
  labels: {{- include "toolgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "toolgate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8080 }]
      {{- with .Values.networkPolicy.clients }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports: [{ port: 9090 }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ .Values.networkPolicy.monitoringNamespace | quote }} }
{{- end }}
