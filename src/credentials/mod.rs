//! The gateway's own credentials: secrets read from the environment or from files, and OAuth tokens.

mod dir;
mod error;
mod file;
mod live;
mod oauth;
pub(crate) mod provider;
mod secrets;
mod source;

pub(crate) use self::dir::is_plain_file_name;
pub(crate) use self::error::MissingSecret;
pub(crate) use self::live::LiveSecrets;
pub(crate) use self::oauth::{SentTokens, TokenStanding, stated_lifetime};
pub(crate) use self::secrets::Secrets;
