# One pod: your MCP server on loopback, and the gateway in front of it with the embedded store.
# The chart in deploy/helm is the source of the other files here. Its values.yaml gives the reasons for their settings.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, network.yaml, volume.yaml]
configMapGenerator:
  - name: toolgate
    files: [toolgate.yaml, policy.yaml] # add orders.lock.json once you have pinned
# Under a fixed name, a change reaches the running gateway as a reload and not as a restart.
generatorOptions: { disableNameSuffixHash: true }
images:
  - { name: toolgate, newTag: 0.1.0 }
  - { name: orders-mcp, newTag: 1.0.0 } # your server
