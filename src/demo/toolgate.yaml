version: 1
listen: 127.0.0.1:0 # any free port
strict: true
unlisted_tools: tool_error
audit:
  file: audit.jsonl

auth:
  api_keys:
{agent_keys}

# These keys open the console and its API, and no MCP endpoint.
console:
  api_keys:
{console_keys}
  operators:
    roles: [platform]
  auditors:
    roles: [manager]

approvals:
  hold: 0s # a call that needs an approval is answered at once; by default it waits 45s for one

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
