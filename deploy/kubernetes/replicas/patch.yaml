apiVersion: apps/v1
kind: Deployment
metadata: { name: orders }
spec:
  replicas: 3
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0 }
  template:
    spec:
      containers:
        - name: toolgate
          volumeMounts:
            - { $patch: delete, mountPath: /var/lib/toolgate }
            - { name: redis, mountPath: /run/secrets/toolgate-redis, readOnly: true }
            - { name: redis, mountPath: /run/secrets/redis, readOnly: true } # for a config that names this path
      volumes:
        - { $patch: delete, name: store }
        - name: redis
          secret: { secretName: toolgate-redis }
