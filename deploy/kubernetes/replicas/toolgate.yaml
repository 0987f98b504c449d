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
secrets:
  redis:
    file: /run/secrets/toolgate-redis/password
shutdown:
  delay: 5s
  grace: 20s
store:
  record_quota: 48MiB
  redis:
    password: ${secrets.redis}
    url: redis://toolgate-redis:6379
  result_quota: 16MiB
unlisted_tools: tool_error
upstreams:
  orders:
    url: http://127.0.0.1:9000/mcp
version: 1
