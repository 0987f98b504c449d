# One pod: your MCP server on loopback, and the gateway in front of it with the embedded store.
server:
  image: orders-mcp:1.0.0
  args: [--host, 127.0.0.1, --port, "9000"]

config:
  public_url: https://mcp.example.com
  auth:
    jwt:
      - { issuer: "https://idp.example.com", audiences: ["https://mcp.example.com/mcp/orders"] }
  upstreams:
    orders:
      url: http://127.0.0.1:9000/mcp

policies:
  policy.yaml: |
    version: 1
    upstream: orders
    rules:
      - { id: staff-read, allow: { tools: [get_orders] }, to: { roles: [reporting, support] } }
      - { id: support-refunds, allow: { tools: [refund_order] }, to: { roles: [support] } }
    tools:
      get_orders: { effect: read }
      refund_order: { effect: write }
