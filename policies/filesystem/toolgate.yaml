version: 1
policies: .
strict: true
unlisted_tools: tool_error

auth:
  api_keys:
    # No key has this hash. Replace the entry with one from: toolgate api-key NAME --role editor
    - { subject: nobody, sha256: "0000000000000000000000000000000000000000000000000000000000000000" }

upstreams:
  filesystem:
    # First: npm install --global @modelcontextprotocol/server-filesystem@2026.8.31
    command: [mcp-server-filesystem, /data]
    sandbox: { read: [/data], write: [/data/drafts] }
