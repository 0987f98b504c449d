# Readers inspect one repository. Committers also stage, commit, and work on branches under agent/.
version: 1
upstream: git

rules:
  - id: inspect
    allow: { tools: [git_status, git_log, git_show, git_branch, "git_diff*"] }
    to: { roles: [reader, committer] }

  - id: commit
    allow: { tools: [git_add, git_commit] }
    to: { roles: [committer] }

  - id: own-branches
    allow: { tools: [git_create_branch, git_checkout] }
    to: { roles: [committer] }
    when: args.branch_name.matches("^agent/[a-z0-9-]+$")
    reason: Branches are named like agent/fix-typo.

  # Git reads a name such as agent/x-g1a2b3c4 as the commit 1a2b3c4, and would leave every branch to check that out.
  - id: no-commit-names
    deny: { tools: [git_create_branch, git_checkout] }
    when: args.branch_name.matches("-g[0-9a-f]{4,}(-dirty)?$")
    reason: A branch's name cannot end in -g and hexadecimal digits, which git reads as a commit.

  # The gateway cannot see which branch is checked out, or whether a name under agent/ is a tag.
  - id: review-commits
    confirm: { tools: [git_commit], with: user }

labels:
  # Add `untrusted` if the repository has commits from outsiders.
  - { label: private, tools: [git_status, git_log, git_show, git_branch, "git_diff*"] }

tools:
  "*":
    effect: write
    inject: { repo_path: /data/repo }
  git_status: { effect: read }
  git_log: { effect: read }
  git_branch: { effect: read }
  git_diff_*: { effect: read }
  # A revision that starts with a dash would be an option to git.
  git_diff: { effect: read, schema: { properties: { target: { pattern: "^[^-]" } } } }
  git_show: { effect: read, schema: { properties: { revision: { pattern: "^[^-]" } } } }

rate_limits:
  - { id: per-caller, tools: ["*"], calls: 300, per: 1m }
