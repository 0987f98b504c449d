# Made from the Helm chart by deploy/kubernetes/render.
# Write records must outlive the pod, or a retry after a restart runs its write again.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: "toolgate"
  labels:
    app: "orders"
    app.kubernetes.io/name: toolgate
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 2Gi }
