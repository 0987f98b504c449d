//! The command line. Commands are grouped by what the user is doing, with one file for each.

mod atomic_write;
mod audit;
mod commands;
mod operate;
mod output;
mod review;
mod setup;

pub(crate) use self::commands::main;
