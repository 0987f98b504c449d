//! Which names of `WITH` hide a table, at each place in a query.
//!
//! Where databases of one dialect differ, a name is taken for a table. That can only refuse more, because the body of
//! every `WITH` is checked whether or not it is used.

use std::collections::HashMap;

use sqlparser::ast::Query;

use super::dialect::Dialect;
use super::fault::Fault;
use super::name::{Kind, Name, read_part};

/// One scope for each query around the current place, the outermost first.
pub(super) struct Scopes {
    dialect: Dialect,
    open: Vec<Scope>,
}

#[derive(Default)]
struct Scope {
    /// The position of each name in the `WITH`.
    positions: HashMap<String, usize>,
    /// The position of each body. The addresses are only compared.
    bodies: HashMap<*const Query, usize>,
    is_recursive: bool,
    /// The position of the body that the current place is in. `None` in the query that follows the `WITH`.
    inside: Option<usize>,
}

impl Scopes {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self { dialect, open: Vec::new() }
    }

    pub(super) fn enter(&mut self, query: &Query) -> Result<(), Fault> {
        if let Some(outer) = self.open.last_mut() {
            outer.inside = outer.bodies.get(&std::ptr::from_ref(query)).copied();
        }
        let mut scope = Scope::default();
        if let Some(with) = &query.with {
            scope.is_recursive = with.recursive;
            for (position, table) in with.cte_tables.iter().enumerate() {
                scope.positions.insert(read_part(&table.alias.name, Kind::Table, self.dialect)?, position);
                scope.bodies.insert(&raw const *table.query, position);
            }
        }
        self.open.push(scope);
        Ok(())
    }

    pub(super) fn leave(&mut self) {
        self.open.pop();
        if let Some(outer) = self.open.last_mut() {
            outer.inside = None;
        }
    }

    pub(super) fn hides(&self, name: &Name) -> bool {
        let Some(name) = name.unqualified() else { return false };
        for scope in self.open.iter().rev() {
            if scope.shows(name, self.dialect) {
                return true;
            }
            // From the body of one `WITH`, MySQL and MariaDB do not always find the names of another around it.
            if self.dialect == Dialect::MySql && scope.inside.is_some() {
                return false;
            }
        }
        false
    }
}

impl Scope {
    fn shows(&self, name: &str, dialect: Dialect) -> bool {
        let Some(&position) = self.positions.get(name) else { return false };
        let Some(inside) = self.inside else { return true };
        match (dialect, self.is_recursive) {
            (Dialect::Sqlite, _) | (Dialect::Postgres, true) => true,
            (Dialect::MySql, true) => position <= inside,
            (Dialect::Postgres | Dialect::MySql, false) => position < inside,
        }
    }
}
