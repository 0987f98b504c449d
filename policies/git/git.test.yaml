version: 1
upstream: git
tests:
  - name: a reader reads the log
    caller: { roles: [reader] }
    tool: git_log
    expect: allow

  - name: no other repository can be named
    caller: { roles: [reader] }
    tool: git_log
    arguments: { repo_path: /etc }
    expect: VALIDATION_ERROR

  - name: a revision cannot be an option
    caller: { roles: [reader] }
    tool: git_diff
    arguments: { target: --output=x }
    expect: VALIDATION_ERROR

  - name: a reader cannot commit
    caller: { roles: [reader] }
    tool: git_commit
    arguments: { message: Fix }
    expect: FORBIDDEN

  - name: a commit waits for a person
    caller: { roles: [committer] }
    tool: git_commit
    arguments: { message: Fix }
    expect: CONFIRMATION_REQUIRED

  - name: a confirmed commit goes through
    caller: { roles: [committer] }
    tool: git_commit
    arguments: { message: Fix }
    confirm: accept
    expect: allow

  - name: a committer makes a branch
    caller: { roles: [committer] }
    tool: git_create_branch
    arguments: { branch_name: agent/fix }
    expect: allow

  - name: main cannot be checked out
    caller: { roles: [committer] }
    tool: git_checkout
    arguments: { branch_name: main }
    expect: FORBIDDEN

  - name: a commit cannot pass for a branch
    caller: { roles: [committer] }
    tool: git_checkout
    arguments: { branch_name: agent/x-g1a2b3c4 }
    expect: FORBIDDEN
    rule: no-commit-names

  - name: nobody resets
    caller: { roles: [committer] }
    tool: git_reset
    expect: FORBIDDEN
