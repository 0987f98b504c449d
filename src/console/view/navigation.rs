//! The pages in the navigation.

use crate::console::identity::Role;

pub(in crate::console) struct Section {
    pub path: &'static str,
    pub label: &'static str,
    /// The least role that is shown the link. The routes have their own.
    pub role: Role,
    /// The outline of the icon, as an SVG path on a grid of 24 by 24.
    pub icon: &'static str,
}

pub(super) static SECTIONS: [Section; 8] = [
    Section {
        path: "/approvals",
        label: "Approvals",
        role: Role::Member,
        icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM8 12.5l2.8 2.7L16 9.5",
    },
    Section {
        path: "/connections",
        label: "Connections",
        role: Role::Member,
        icon: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
    },
    Section { path: "/overview", label: "Overview", role: Role::Auditor, icon: "M4 20h16M7 16v-5M12 16V5M17 16V9" },
    Section { path: "/activity", label: "Activity", role: Role::Auditor, icon: "M3 12h4l3-7 4 14 3-7h4" },
    Section {
        path: "/writes",
        label: "Unknown writes",
        role: Role::Operator,
        icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM9.5 9.5a2.5 2.5 0 1 1 3.7 2.2c-.8.4-1.2 1-1.2 1.8M12 16.8v.1",
    },
    Section {
        path: "/servers",
        label: "Servers",
        role: Role::Auditor,
        icon: "M4 4h16v6.5H4zM4 13.5h16V20H4zM7.5 7.2v.1M7.5 16.7v.1",
    },
    Section {
        path: "/access",
        label: "Access",
        role: Role::Auditor,
        icon: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3M12 14.5v2",
    },
    Section {
        path: "/callers",
        label: "Callers",
        role: Role::Operator,
        icon: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4.5 20c.8-3.3 3.6-5 7.5-5s6.7 1.7 7.5 5",
    },
];

/// Where a person lands who has asked for no page.
pub(in crate::console) fn first_page(role: Role) -> &'static str {
    if role >= Role::Auditor { "/overview" } else { "/approvals" }
}
