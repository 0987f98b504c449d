//! What the pages share: the frame around them, the filters of their templates, the stylesheet and the script.

mod assets;
mod chart;
mod error_page;
pub(super) mod filters;
mod frame;
mod label;
mod navigation;
mod time;
mod visible;

pub(super) use self::assets::asset;
pub(super) use self::chart::Chart;
pub(super) use self::error_page::error_page;
pub(super) use self::frame::{Frame, NOTICE, NOTICE_LIFETIME};
pub(super) use self::label::ShownLabel;
pub(super) use self::navigation::first_page;
pub(super) use self::time::Timestamp;
