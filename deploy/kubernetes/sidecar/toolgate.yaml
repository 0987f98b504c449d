admin:
  listen: 0.0.0.0:9090
auth:
  jwt:
  - audiences:
    - https://mcp.example.com/mcp/orders
    issuer: https://idp.example.com
limits:
  buffered: 32MiB
  streams: 2500
listen: 0.0.0.0:8080
policies: policy.yaml
public_url: https://mcp.example.com
shutdown:
  delay: 5s
  grace: 20s
store:
  file: /var/lib/toolgate/toolgate.db
  record_quota: 128MiB
  result_quota: 64MiB
unlisted_tools: tool_error
upstreams:
  orders:
    url: http://127.0.0.1:9000/mcp
version: 1
