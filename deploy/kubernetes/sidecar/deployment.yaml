apiVersion: apps/v1
kind: Deployment
metadata: { name: orders }
spec:
  replicas: 1
  strategy: { type: Recreate } # one gateway at a time can hold the store's file
  selector:
    matchLabels: { app: orders }
  template:
    metadata:
      labels: { app: orders }
    spec:
      automountServiceAccountToken: false # only the gateway gets a token, in the volume below
      terminationGracePeriodSeconds: 35 # more than shutdown.delay and shutdown.grace together
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      # As a restartable init container the server stops after the gateway, so writes in flight finish.
      initContainers:
        - name: server
          image: orders-mcp
          restartPolicy: Always
          args: [--host, 127.0.0.1, --port, "9000"]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext: &confined
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      containers:
        - name: toolgate
          image: toolgate
          ports:
            - { name: mcp, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext: *confined
          volumeMounts:
            - { name: config, mountPath: /etc/toolgate, readOnly: true }
            - { name: store, mountPath: /var/lib/toolgate }
            - { name: service-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
      volumes:
        - name: config
          configMap: { name: toolgate }
        - name: store
          persistentVolumeClaim: { claimName: toolgate }
        # For fetching the cluster's keys. Remove it and its mount if no caller sends a service-account token.
        - name: service-account
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap:
                  name: kube-root-ca.crt
                  items: [{ key: ca.crt, path: ca.crt }]
