version: 1
policies: .
strict: true
unlisted_tools: tool_error

auth:
  api_keys:
    # No key has this hash. Replace the entry with one from: toolgate api-key NAME --role reader
    - { subject: nobody, sha256: "0000000000000000000000000000000000000000000000000000000000000000" }

upstreams:
  sqlite:
    # It does not start under version 2 of mcp. First: uv tool install --with 'mcp<2' mcp-server-sqlite==2025.4.25
    command: [mcp-server-sqlite, --db-path, /data/shop.db]
    sandbox: { write: [/data] }
