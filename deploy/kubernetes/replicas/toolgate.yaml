version: 1
listen: 0.0.0.0:8080
public_url: https://mcp.example.com
unlisted_tools: tool_error
admin: { listen: 0.0.0.0:9090 }
policies: policy.yaml
store:
  redis: { url: "redis://toolgate-redis:6379", password: "${secrets.redis}" }
  # A caller at both quotas takes up to 80 MiB of Redis's 400, so four such callers leave room for the rest.
  record_quota: 48MiB # about 35,000 writes within their ttl
  result_quota: 16MiB
secrets:
  redis: { file: /run/secrets/redis/password }
shutdown: { delay: 5s, grace: 20s }
limits: { buffered: 32MiB, streams: 2500 } # to stay under the container's 256Mi
auth:
  jwt:
    - { issuer: "https://idp.example.com", audiences: ["https://mcp.example.com/mcp/orders"] }
upstreams:
  orders:
    url: http://127.0.0.1:9000/mcp
