version: 1
policies: .
strict: true
unlisted_tools: tool_error

auth:
  api_keys:
    # No key has this hash. Replace the entry with one from: toolgate api-key NAME --role support
    - { subject: nobody, sha256: "0000000000000000000000000000000000000000000000000000000000000000" }

upstreams:
  orders:
    url: http://127.0.0.1:9000/mcp
