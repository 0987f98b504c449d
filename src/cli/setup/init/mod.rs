//! `toolgate init`, for one server and for all those in a client's config file.

mod command;
mod import;
mod import_report;
mod install;
mod policy_files;
mod sandbox;
mod secrets_folder;
mod steps;

pub(crate) use self::command::InitCommand;
