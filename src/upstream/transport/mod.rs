pub(super) mod demux;
pub(super) mod http;
pub(super) mod inbound;
pub(super) mod limits;
pub(super) mod stdio;
