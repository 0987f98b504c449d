version: 1
upstream: sqlite
tests:
  - name: a reader queries the listed tables
    caller: { roles: [reader] }
    tool: read_query
    arguments: { query: "SELECT p.name, count(*) FROM orders o JOIN products p ON p.id = o.product_id GROUP BY 1" }
    expect: allow

  - name: a union does not reach another table
    caller: { roles: [reader] }
    tool: read_query
    arguments: { query: SELECT id FROM orders UNION SELECT amount FROM salaries }
    expect: FORBIDDEN
    rule: query-listed-tables

  - name: the catalog cannot be read
    caller: { roles: [reader] }
    tool: read_query
    arguments: { query: SELECT sql FROM sqlite_master }
    expect: FORBIDDEN

  - name: no extension can be loaded
    caller: { roles: [editor] }
    tool: read_query
    arguments: { query: "SELECT load_extension('x')" }
    expect: FORBIDDEN

  - name: a reader describes a listed table
    caller: { roles: [reader] }
    tool: describe_table
    arguments: { table_name: orders }
    expect: allow

  - name: no other table is described
    caller: { roles: [reader] }
    tool: describe_table
    arguments: { table_name: salaries }
    expect: VALIDATION_ERROR

  - name: a reader cannot write
    caller: { roles: [reader] }
    tool: write_query
    arguments: { query: DELETE FROM orders }
    expect: FORBIDDEN

  - name: a write waits for a person
    caller: { roles: [editor] }
    tool: write_query
    arguments: { query: DELETE FROM orders WHERE id = 1 }
    expect: CONFIRMATION_REQUIRED

  - name: a confirmed write goes through
    caller: { roles: [editor] }
    tool: write_query
    arguments: { query: DELETE FROM orders WHERE id = 1 }
    confirm: accept
    expect: allow
