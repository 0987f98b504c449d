{{- if not (or (include "toolgate.hasRedis" .) .Values.persistence.existingClaim) }}
# Write records must outlive the pod, or a retry after a restart runs its write again.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "toolgate.claimName" . | quote }}
  labels: {{- include "toolgate.labels" . | nindent 4 }}
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClassName }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: { storage: {{ .Values.persistence.size }} }
{{- end }}
