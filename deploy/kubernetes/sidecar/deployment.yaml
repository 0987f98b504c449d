# Made from the Helm chart by deploy/kubernetes/render.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "orders"
  labels:
    app: "orders"
    app.kubernetes.io/name: toolgate
spec:
  replicas: 1
  strategy: { type: Recreate } # one gateway at a time can hold the store's file
  selector:
    matchLabels:
      app: "orders"
  template:
    metadata:
      labels:
        app: orders
        app.kubernetes.io/name: toolgate
      annotations:
        prometheus.io/port: "9090"
        prometheus.io/scrape: "true"
    spec:
      automountServiceAccountToken: false # the server must not get it
      terminationGracePeriodSeconds: 35
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: check
          args: [check]
          image: "toolgate:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: config, mountPath: /etc/toolgate, readOnly: true }
        # As a restartable init container the server stops after the gateway, so writes in flight finish.
        - name: server
          restartPolicy: Always
          args:
          - --host
          - 127.0.0.1
          - --port
          - "9000"
          image: orders-mcp:1.0.0
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
        # A probe cannot reach a server on loopback, so this keeps the pod unready until the server listens.
        - name: wait-for-server
          args: [wait, --timeout, 2m]
          image: "toolgate:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: config, mountPath: /etc/toolgate, readOnly: true }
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
          image: "toolgate:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: config, mountPath: /etc/toolgate, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            - { name: store, mountPath: /var/lib/toolgate }
            - { name: service-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
      volumes:
        - name: config
          configMap: { name: "toolgate" }
        - name: tmp
          emptyDir: {}
        - name: store
          persistentVolumeClaim: { claimName: "toolgate" }
        # For fetching the cluster's keys. It is needed only if callers send service-account tokens.
        - name: service-account
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap:
                  name: kube-root-ca.crt
                  items: [{ key: ca.crt, path: ca.crt }]
