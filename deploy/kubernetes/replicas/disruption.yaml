# Made from the Helm chart by deploy/kubernetes/render.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "orders"
  labels:
    app: "orders"
    app.kubernetes.io/name: toolgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: "orders"
