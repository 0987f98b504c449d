{{- $hasRedis := include "toolgate.hasRedis" . }}
{{- if and (gt (int .Values.replicaCount) 1) (not $hasRedis) }}
{{- fail "several replicas need config.store.redis: with a store each, a retry at another replica would run its write again" }}
{{- end }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- if .Values.prometheus.annotations }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090") }}
{{- end }}
{{- if not .Values.existingConfigMap }}
{{- /* Some settings need a restart, so a new config replaces the pods. New policies reach the running ones as a reload. */}}
{{- $_ := set $annotations "checksum/config" (include "toolgate.config" . | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "toolgate.name" . | quote }}
  labels: {{- include "toolgate.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  {{- if $hasRedis }}
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  {{- else }}
  strategy: { type: Recreate } # one gateway at a time can hold the store's file
  {{- end }}
  selector:
    matchLabels: {{- include "toolgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "toolgate.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false # the server must not get it
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      initContainers:
        - name: check
          args: [check]
          {{- include "toolgate.container" . | nindent 10 }}
        {{- if (.Values.server).image }}
        # As a restartable init container the server stops after the gateway, so writes in flight finish.
        - name: server
          restartPolicy: Always
          {{- mergeOverwrite (dict "securityContext" (deepCopy .Values.securityContext)) (omit .Values.server "name" "restartPolicy") | toYaml | nindent 10 }}
        # A probe cannot reach a server on loopback, so this keeps the pod unready until the server listens.
        - name: wait-for-server
          args: [wait, --timeout, {{ .Values.serverStartTimeout }}]
          {{- include "toolgate.container" . | nindent 10 }}
        {{- end }}
      containers:
        - name: toolgate
          args: [run]
          ports:
            - { name: mcp, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          # Opening a large store after a crash can take a while.
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          {{- include "toolgate.container" . | nindent 10 }}
            - { name: tmp, mountPath: /tmp }
            {{- if not $hasRedis }}
            - { name: store, mountPath: /var/lib/toolgate }
            {{- end }}
            {{- range $index, $name := .Values.existingSecrets }}
            - { name: secret-{{ $index }}, mountPath: /run/secrets/{{ $name }}, readOnly: true }
            {{- end }}
            {{- if .Values.mountServiceAccountToken }}
            - { name: service-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ .Values.existingConfigMap | default (include "toolgate.name" .) | quote }} }
        - name: tmp
          emptyDir: {}
        {{- if not $hasRedis }}
        - name: store
          persistentVolumeClaim: { claimName: {{ include "toolgate.claimName" . | quote }} }
        {{- end }}
        {{- range $index, $name := .Values.existingSecrets }}
        - name: secret-{{ $index }}
          secret: { secretName: {{ $name | quote }} }
        {{- end }}
        {{- if .Values.mountServiceAccountToken }}
        # For fetching the cluster's keys. It is needed only if callers send service-account tokens.
        - name: service-account
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap:
                  name: kube-root-ca.crt
                  items: [{ key: ca.crt, path: ca.crt }]
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
