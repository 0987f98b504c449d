# Readers query the listed tables. Editors can also run any other statement, once their person has seen it.
version: 1
upstream: sqlite

rules:
  - id: query-listed-tables
    allow: { tools: [read_query] }
    to: { roles: [reader, editor] }
    when: sql_reads_only(args.query, "sqlite", ["orders", "products", "report_*"])
    reason: Only orders, products and the report_ tables can be read.

  # list_tables shows the name of every table.
  - id: look-at-tables
    allow: { tools: [list_tables, describe_table] }
    to: { roles: [reader, editor] }

  # The server runs whatever write_query is given, on any table, so an editor is not held to the list.
  - id: write
    allow: { tools: [write_query] }
    to: { roles: [editor] }

  - id: review-writes
    confirm: { tools: [write_query], with: user }

labels:
  # Add `untrusted` if a table holds text that customers write.
  - { label: private, tools: [read_query, list_tables, describe_table, write_query] }

tools:
  "*": { effect: write }
  read_query: { effect: read }
  list_tables: { effect: read }
  # The server puts this name into a statement without quoting it.
  describe_table:
    effect: read
    schema: { properties: { table_name: { pattern: "^(orders|products|report_[a-z0-9_]+)$" } } }

rate_limits:
  - { id: per-caller, tools: ["*"], calls: 120, per: 1m }
