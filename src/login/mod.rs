//! Logs in to a server that has its own OAuth login, as MCP's authorization chapter has a client do.
//!
//! [`Provider`] speaks OAuth and keeps nothing: [`discovery`] finds the endpoints, [`registration`] the client, and
//! [`authorization`] turns a person's visit into [`tokens`]. `init` and `pin` need no more than that.
//!
//! [`Connections`] keeps each person's [`grant`] in the store, takes them through a login in [`attempts`], and renews
//! their tokens in [`refresh`].

mod attempts;
mod authorization;
mod connections;
mod discovery;
mod error;
mod grant;
mod metadata;
mod provider;
mod refresh;
mod registration;
mod scopes;
mod stored_client;
mod tokens;
mod vault;

pub(crate) use self::attempts::TIME_TO_LOG_IN;
pub(crate) use self::authorization::{Authorization, Callback};
pub(crate) use self::connections::{Connections, LoginTokens};
pub(crate) use self::error::LoginError;
pub(crate) use self::provider::Provider;
pub(crate) use self::registration::client_metadata;
pub(crate) use self::stored_client::Addresses;
pub(crate) use self::tokens::Tokens;
pub(crate) use self::vault::{Vault, VaultSlot};
