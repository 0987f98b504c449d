version: 1
listen: 127.0.0.1:0 # any free port
strict: true
unlisted_tools: tool_error
audit:
  file: audit.jsonl

auth:
  api_keys:
    - {reporting}
    - {support}

# The server requires this token. No agent ever sees it.
secrets:
  orders_token:
    file: orders.token

upstreams:
  orders:
    url: http://{address}/mcp
    headers:
      Authorization: Bearer ${{secrets.orders_token}}
    breaker:
      failures: 2
      open_for: 30s
