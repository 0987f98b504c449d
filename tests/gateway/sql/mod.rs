//! `sql_reads_only`: what it makes of a policy, and whether real databases agree with it.

mod conditions;
mod generate;
mod judged;
