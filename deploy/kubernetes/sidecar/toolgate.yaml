version: 1
listen: 0.0.0.0:8080
public_url: https://mcp.example.com
unlisted_tools: tool_error
admin: { listen: 0.0.0.0:9090 }
policies: policy.yaml
store: { file: /var/lib/toolgate/toolgate.db }
shutdown: { delay: 5s, grace: 20s }
limits: { buffered: 32MiB, streams: 2500 } # to stay under the container's 256Mi
auth:
  jwt:
    - { issuer: "https://idp.example.com", audiences: ["https://mcp.example.com/mcp/orders"] }
upstreams:
  orders:
    url: http://127.0.0.1:9000/mcp
