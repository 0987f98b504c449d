//! Finds the mistakes that do not keep a policy from loading.

mod policies;
mod unknown_names;
