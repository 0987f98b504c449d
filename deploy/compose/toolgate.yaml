version: 1
listen: 0.0.0.0:8080
public_url: http://localhost:8080
unlisted_tools: tool_error
admin: { listen: 0.0.0.0:9090 }
store:
  redis: { url: "redis://redis:6379", password: "${secrets.redis}" }
auth:
  api_keys:
    - { subject: me, sha256: "${env.API_KEY_SHA256}" }
secrets:
  redis: { env: REDIS_PASSWORD }
upstreams:
  everything:
    url: http://everything:3001/mcp
