version: 1
policies: .
strict: true
unlisted_tools: tool_error

auth:
  api_keys:
    # No key has this hash. Replace the entry with one from: toolgate api-key NAME --role committer
    - { subject: nobody, sha256: "0000000000000000000000000000000000000000000000000000000000000000" }

upstreams:
  git:
    # First: uv tool install mcp-server-git==2026.10.19
    command: [mcp-server-git, --repository, /data/repo]
    sandbox: { write: [/data/repo] } # its home is empty, so set user.name and user.email in the repository
