pub(super) mod client_profile;
pub(super) mod encoding;
pub(super) mod negotiation;
pub(super) mod session;
