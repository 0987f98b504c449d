# Readers read under /data. Editors also write under /data/drafts.
# Paths are judged by their text: a symbolic link or a search from above can still reach a hidden name.
version: 1
upstream: filesystem

rules:
  - id: folders
    allow: { tools: [list_allowed_directories] }
    to: { roles: [reader, editor] }

  - id: read-one
    allow: { tools: [read_text_file, read_media_file, get_file_info, "list_directory*", directory_tree, search_files] }
    to: { roles: [reader, editor] }
    when: path_matches(args.path, ["/data/**"]) && !path_matches(args.path, ["/**/.*/**"])
    reason: Only absolute paths under /data can be read, and no hidden file or folder.

  - id: read-many
    allow: { tools: [read_multiple_files] }
    to: { roles: [reader, editor] }
    when: args.paths.all(path, path_matches(path, ["/data/**"]) && !path_matches(path, ["/**/.*/**"]))
    reason: Only absolute paths under /data can be read, and no hidden file or folder.

  - id: write-drafts
    allow: { tools: [write_file, edit_file, create_directory] }
    to: { roles: [editor] }
    when: path_matches(args.path, ["/data/drafts/**"]) && !path_matches(args.path, ["/**/.*/**"])
    reason: Only /data/drafts can be written, and no hidden file or folder.

labels:
  # Add `untrusted` for any folder that outsiders can write to, such as one for downloads.
  - { label: private, tools: ["read_*", "list_directory*", directory_tree, search_files, get_file_info, edit_file] }

tools:
  "*": { effect: write }
  read_*: { effect: read }
  list_*: { effect: read }
  get_file_info: { effect: read }
  directory_tree: { effect: read }
  search_files: { effect: read }

rate_limits:
  - { id: per-caller, tools: ["*"], calls: 600, per: 1m }

budgets:
  - { id: text-written, tools: [write_file], sum: size(args.content), max: 50000000, per: 24h }
  - id: text-edited
    tools: [edit_file]
    sum: size(args.edits.map(edit, edit.newText).join())
    max: 50000000
    per: 24h
