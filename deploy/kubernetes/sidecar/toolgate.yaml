version: 1
listen: 0.0.0.0:8080
public_url: https://mcp.example.com
unlisted_tools: tool_error
admin: { listen: 0.0.0.0:9090 }
policies: policy.yaml
store:
  file: /var/lib/toolgate/toolgate.db
  # A caller at both quotas takes up to 384 MiB of the volume's 2 GiB, so four such callers leave room for the rest.
  record_quota: 128MiB # about 100,000 writes within their ttl
  result_quota: 64MiB
shutdown: { delay: 5s, grace: 20s }
limits: { buffered: 32MiB, streams: 2500 } # to stay under the container's 256Mi
auth:
  jwt:
    - { issuer: "https://idp.example.com", audiences: ["https://mcp.example.com/mcp/orders"] }
upstreams:
  orders:
    url: http://127.0.0.1:9000/mcp
