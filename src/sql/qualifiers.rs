//! Finds PostgreSQL's calls that look like columns.
//!
//! Where `t` has no column `f`, PostgreSQL reads `t.f` as `f(t)`. If `t` is a function in `FROM`, its value can be a
//! text or a number, so `t.pg_read_file` reads a file. Only the columns that such a `t` is known to have are accepted.
//!
//! If `t` is a table or a subquery, its value is a row. The built-in functions that take a row are harmless. One that
//! the database's owner has defined for rows cannot be told from a column.

use std::collections::{HashMap, HashSet};

use sqlparser::ast::{Ident, Query, SetExpr, TableAlias};

use super::dialect::Dialect;
use super::fault::Fault;
use super::name::{Kind, read_part};

/// The columns of the built-in functions. No built-in function has one of these names.
const USUAL_COLUMNS: [&str; 3] = ["key", "value", "ordinality"];

/// The functions whose one column takes the name of their alias.
const NAMED_BY_ALIAS: [&str; 9] = [
    "generate_series",
    "generate_subscripts",
    "json_object_keys",
    "jsonb_object_keys",
    "jsonb_path_query",
    "regexp_matches",
    "regexp_split_to_table",
    "string_to_table",
    "unnest",
];

/// A qualifier is held to every function of its name in the queries around it, also where a table hides that function.
#[derive(Default)]
pub(super) struct Qualifiers {
    /// One for each query around the current place, the outermost first.
    open: Vec<Scope>,
    uses: Vec<(String, String)>,
}

struct Scope {
    /// For each name of a function in `FROM`, the columns that all functions of that name have.
    columns: HashMap<String, HashSet<String>>,
    /// The position in `uses` from which on they are inside this query.
    first_use: usize,
    /// The query in parentheses that is all of this one's body. The address is only compared.
    body: Option<*const Query>,
    /// In `(SELECT ...) ORDER BY t.x`, the outer clause sees the `FROM` inside, so both queries are one scope.
    is_body: bool,
}

impl Qualifiers {
    pub(super) fn enter(&mut self, query: &Query) {
        let is_body = self.open.last().is_some_and(|outer| outer.body == Some(std::ptr::from_ref(query)));
        let body = if let SetExpr::Query(body) = &*query.body { Some(&raw const **body) } else { None };
        self.open.push(Scope { columns: HashMap::new(), first_use: self.uses.len(), body, is_body });
    }

    /// Checks the uses inside the query that ends here.
    pub(super) fn leave(&mut self) -> Result<(), Fault> {
        let Some(scope) = self.open.pop() else { return Ok(()) };
        for (qualifier, column) in &self.uses[scope.first_use..] {
            let is_unknown = scope.columns.get(qualifier).is_some_and(|known| !known.contains(column));
            if is_unknown && !USUAL_COLUMNS.contains(&column.as_str()) {
                return Err(Fault::PossibleCall(format!("{qualifier}.{column}")));
            }
        }
        Ok(())
    }

    /// `function` is its qualified name, in parts.
    pub(super) fn add_function(&mut self, function: &[String], alias: Option<&TableAlias>) -> Result<(), Fault> {
        let qualifier = match alias {
            Some(alias) => read(&alias.name)?,
            // The grammar turns `trim(...)` into a call to `btrim`.
            None if function == ["trim"] => "btrim".to_owned(),
            None => function.last().cloned().unwrap_or_default(),
        };
        let declared = alias.iter().flat_map(|alias| &alias.columns);
        let mut columns = declared.map(|column| read(&column.name)).collect::<Result<HashSet<_>, _>>()?;
        if columns.is_empty() && matches!(function, [name] if NAMED_BY_ALIAS.contains(&name.as_str())) {
            columns.insert(qualifier.clone());
        }
        let scope = self.open.iter_mut().rfind(|scope| !scope.is_body).expect("a `FROM` is inside a query");
        let known = scope.columns.entry(qualifier).or_insert_with(|| columns.clone());
        known.retain(|column| columns.contains(column));
        Ok(())
    }

    pub(super) fn add_use(&mut self, qualifier: &Ident, column: &Ident) -> Result<(), Fault> {
        self.uses.push((read(qualifier)?, read(column)?));
        Ok(())
    }
}

fn read(ident: &Ident) -> Result<String, Fault> {
    read_part(ident, Kind::Table, Dialect::Postgres)
}
