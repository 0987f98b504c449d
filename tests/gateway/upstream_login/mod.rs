//! Servers that have their own OAuth login.

mod mock;
mod real;
