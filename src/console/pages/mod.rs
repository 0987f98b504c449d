//! A file for each page, with its forms and its routes in the API.

pub(super) mod access;
pub(super) mod account;
pub(super) mod activity;
pub(super) mod approvals;
pub(super) mod budgets;
pub(super) mod callers;
pub(super) mod connections;
pub(super) mod labels;
pub(super) mod overview;
pub(super) mod servers;
pub(super) mod try_call;
pub(super) mod writes;
