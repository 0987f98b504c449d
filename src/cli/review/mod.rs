//! Commands for checking and reviewing policies and tool definitions.

mod access;
mod caller;
mod check;
mod explain;
mod flows;
mod pin;
mod simulate;
mod test;

pub(super) use self::access::AccessCommand;
pub(super) use self::caller::parse_name_value;
pub(super) use self::check::CheckCommand;
pub(super) use self::explain::ExplainCommand;
pub(super) use self::flows::FlowsCommand;
pub(super) use self::pin::PinCommand;
pub(super) use self::simulate::SimulateCommand;
pub(super) use self::test::TestCommand;
