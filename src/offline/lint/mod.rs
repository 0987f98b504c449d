//! Finds the mistakes that do not keep a policy from loading.
//!
//! A tool or an argument that the lock file lacks is an error. All else is a warning, so that files which pass `check`
//! also pass it in a later version.

mod allows;
mod approvers;
mod argument_names;
mod callers;
mod comments;
mod declared;
mod endpoints;
mod filters;
mod guard;
mod injections;
mod labels;
mod linter;
mod logins;
mod lookups;
mod omissions;
mod operations;
mod patterns;
mod pinned;
mod sandboxes;
mod schemas;
mod shared_limits;
mod targets;
mod tenants;
mod tool_entries;
mod types;
mod unused_files;
mod uri_overlaps;
