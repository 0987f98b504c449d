//! The one stage through which everything passes on its way to a client: results, replays, lists, questions and
//! notifications. Fronts get such things only as [`Filtered`] values, which only [`Filter`] makes.

mod completions;
mod embedded;
mod filtered;
mod masking;
pub(super) mod merged;
mod results;
mod stage;

pub(super) use self::completions::{Completion, MAX_URI};
pub(crate) use self::filtered::Filtered;
pub(crate) use self::masking::Happened;
pub(crate) use self::results::{Origin, ResultPolicy};
pub(super) use self::stage::Filter;
