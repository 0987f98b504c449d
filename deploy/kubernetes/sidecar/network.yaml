# Made from the Helm chart by deploy/kubernetes/render.
# Even a server that listens on every address can then be reached only through the gateway.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "orders"
  labels:
    app: "orders"
    app.kubernetes.io/name: toolgate
spec:
  podSelector:
    matchLabels:
      app: "orders"
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8080 }]
    - ports: [{ port: 9090 }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: "monitoring" }
---
apiVersion: v1
kind: Service
metadata:
  name: "orders"
  labels:
    app: "orders"
    app.kubernetes.io/name: toolgate
spec:
  selector:
    app: "orders"
  ports:
    - { name: mcp, port: 8080, targetPort: mcp }
