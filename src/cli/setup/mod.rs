//! Commands for trying toolgate out and setting it up.

mod api_key;
mod demo;
mod init;
mod schema;

pub(super) use self::api_key::ApiKeyCommand;
pub(super) use self::demo::DemoCommand;
pub(super) use self::init::InitCommand;
pub(super) use self::schema::SchemaCommand;
