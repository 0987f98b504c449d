//! Finds the mistakes that do not keep a policy from loading.

mod allows;
mod expressions;
mod linter;
mod pinned;
mod targets;
mod tool_entries;
mod unknown_names;
