//! Visits every node of a query, and holds each table, function and type to what is allowed.

use std::ops::ControlFlow;

use sqlparser::ast::{
    AccessExpr, ArrayElemTypeDef, DataType, Expr, Function, FunctionArgumentClause, FunctionArguments, Ident, InTarget,
    ObjectName, OrderByExpr, OrderBySort, Query, Select, SetExpr, SetOperator, Statement, TableAlias, TableFactor,
    TableFunctionArgs, Visit, Visitor,
};

use super::allowed::Allowed;
use super::dialect::Dialect::{self, MySql, Postgres, Sqlite};
use super::fault::Fault;
use super::name::{Kind, Name};
use super::qualifiers::Qualifiers;
use super::scopes::Scopes;
use super::{functions, syntax};

struct Walk<'a> {
    allowed: &'a Allowed,
    dialect: Dialect,
    scopes: Scopes,
    qualifiers: Qualifiers,
}

pub(super) fn check(query: &Query, allowed: &Allowed) -> Result<(), Fault> {
    let dialect = allowed.dialect;
    let mut walk = Walk { allowed, dialect, scopes: Scopes::new(dialect), qualifiers: Qualifiers::default() };
    match query.visit(&mut walk) {
        ControlFlow::Break(fault) => Err(fault),
        ControlFlow::Continue(()) => Ok(()),
    }
}

fn stop_at_fault(result: Result<(), Fault>) -> ControlFlow<Fault> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl Visitor for Walk<'_> {
    type Break = Fault;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Fault> {
        stop_at_fault(syntax::check_query(query))?;
        stop_at_fault(self.scopes.enter(query))?;
        self.qualifiers.enter(query);
        stop_at_fault(self.check_body(&query.body))
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Fault> {
        self.scopes.leave();
        stop_at_fault(self.qualifiers.leave())
    }

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<Fault> {
        ControlFlow::Break(Fault::unsupported(statement))
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Fault> {
        stop_at_fault(syntax::check_select(select))
    }

    fn pre_visit_table_factor(&mut self, source: &TableFactor) -> ControlFlow<Fault> {
        stop_at_fault(self.check_source(source))
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<Fault> {
        stop_at_fault(self.check_expression(expression))
    }

    fn pre_visit_order_by_expr(&mut self, order: &OrderByExpr) -> ControlFlow<Fault> {
        match order.options.sort {
            Some(OrderBySort::Using(_)) => ControlFlow::Break(Fault::unsupported("ORDER BY ... USING")),
            None | Some(OrderBySort::Asc | OrderBySort::Desc) => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_ident(&mut self, ident: &Ident) -> ControlFlow<Fault> {
        stop_at_fault(syntax::check_name(ident))
    }
}

impl Walk<'_> {
    /// The visitor has no hook for the operands of a set operation.
    fn check_body(&self, body: &SetExpr) -> Result<(), Fault> {
        let statement = |name: &str| Err(Fault::Statement(name.to_owned()));
        let mut pending = vec![body];
        while let Some(body) = pending.pop() {
            match body {
                SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_) => {}
                SetExpr::SetOperation { op: SetOperator::Minus, .. } => return Err(Fault::unsupported("MINUS")),
                SetExpr::SetOperation { left, right, .. } => pending.extend([&**right, &**left]),
                SetExpr::Table(table) => {
                    let parts = table.schema_name.iter().chain(&table.table_name).cloned();
                    self.check_table(&ObjectName::from(Vec::from_iter(parts)))?;
                }
                SetExpr::Insert(_) => return statement("INSERT"),
                SetExpr::Update(_) => return statement("UPDATE"),
                SetExpr::Delete(_) => return statement("DELETE"),
                SetExpr::Merge(_) => return statement("MERGE"),
            }
        }
        Ok(())
    }

    /// Checks one item of `FROM`.
    fn check_source(&mut self, source: &TableFactor) -> Result<(), Fault> {
        match source {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                sample,
                version: None,
                json_path: None,
                with_ordinality: _,
                partitions: _,
                index_directives: _,
                inheritance: _,
            } if with_hints.is_empty() && sample.as_ref().is_none_or(syntax::is_known_sample) => match args {
                None if self.dialect == MySql && name.to_string().eq_ignore_ascii_case("dual") => Ok(()),
                None if self.dialect == Postgres && syntax::is_value_word(name) => {
                    Err(Fault::Function(name.to_string()))
                }
                None => self.check_table(name),
                Some(TableFunctionArgs { settings: None, .. }) => self.check_table_function(name, alias.as_ref()),
                Some(_) => Err(Fault::unsupported(source)),
            },
            TableFactor::Derived { lateral, sample: None, .. } if !lateral || self.dialect != Sqlite => Ok(()),
            TableFactor::NestedJoin { table_with_joins, .. } => syntax::check_joins(table_with_joins),
            TableFactor::Function { name, alias, .. } if self.dialect == Postgres => {
                self.check_table_function(name, alias.as_ref())
            }
            TableFactor::UNNEST { alias, with_offset: false, .. } if self.dialect == Postgres => {
                self.check_table_function(&Ident::new("unnest").into(), alias.as_ref())
            }
            TableFactor::JsonTable { .. } if self.dialect == MySql => Ok(()),
            _ => Err(Fault::unsupported(source)),
        }
    }

    fn check_table(&self, name: &ObjectName) -> Result<(), Fault> {
        let name = Name::of(name, Kind::Table, self.dialect)?;
        let is_listed = || self.allowed.tables.iter().any(|pattern| pattern.matches(&name, self.dialect));
        if self.scopes.hides(&name) || is_listed() { Ok(()) } else { Err(Fault::Table(name.to_string())) }
    }

    fn check_table_function(&mut self, name: &ObjectName, alias: Option<&TableAlias>) -> Result<(), Fault> {
        let name = self.check_function_name(name, functions::is_pure_in_from)?;
        for column in alias.iter().flat_map(|alias| &alias.columns) {
            column.data_type.iter().try_for_each(|data_type| self.check_type(data_type))?;
        }
        if self.dialect == Postgres { self.qualifiers.add_function(&name.parts, alias) } else { Ok(()) }
    }

    fn check_function_name(&self, written: &ObjectName, is_pure: fn(&str, Dialect) -> bool) -> Result<Name, Fault> {
        let name = Name::of(written, Kind::Function, self.dialect)?;
        // In quotes, a name such as `coalesce` or `count` is not the built-in function.
        let is_quoted = written.0.iter().any(|part| part.as_ident().is_some_and(|it| it.quote_style.is_some()));
        let is_built_in = match &name.parts[..] {
            [function] => !is_quoted && is_pure(function, self.dialect),
            [schema, function] => self.dialect == Postgres && schema == "pg_catalog" && is_pure(function, Postgres),
            _ => false,
        };
        if is_built_in || self.is_listed_function(&name) { Ok(name) } else { Err(Fault::Function(written.to_string())) }
    }

    fn is_listed_function(&self, name: &Name) -> bool {
        self.allowed.functions.iter().any(|pattern| pattern.matches(name, self.dialect))
    }

    fn check_expression(&mut self, expression: &Expr) -> Result<(), Fault> {
        if !syntax::is_known_expression(expression, self.dialect) {
            return Err(Fault::unsupported(expression));
        }
        match expression {
            Expr::Function(function) => self.check_call(function),
            Expr::In { target: InTarget::Table { name, args: None }, .. } => self.check_table(name),
            Expr::In { target: InTarget::Table { name, args: Some(_) }, .. } => self.check_table_function(name, None),
            Expr::Cast { data_type, .. } | Expr::Convert { data_type: Some(data_type), .. } => {
                self.check_type(data_type)
            }
            Expr::TypedString(literal) => self.check_type(&literal.data_type),
            Expr::CompoundIdentifier(parts) => self.check_column(&Vec::from_iter(parts)),
            Expr::CompoundFieldAccess { root, access_chain } => self.check_fields(root, access_chain),
            _ => Ok(()),
        }
    }

    fn check_call(&self, function: &Function) -> Result<(), Fault> {
        self.check_function_name(&function.name, functions::is_pure)?;
        let FunctionArguments::List(arguments) = &function.args else { return Ok(()) };
        for clause in &arguments.clauses {
            if let FunctionArgumentClause::JsonReturningClause(returning) = clause {
                self.check_type(&returning.data_type)?;
            }
        }
        Ok(())
    }

    /// In PostgreSQL a cast can run the type's own functions, so another type must be listed like a function. The other
    /// databases have only built-in types.
    fn check_type(&self, mut data_type: &DataType) -> Result<(), Fault> {
        if self.dialect != Postgres {
            return Ok(());
        }
        while let DataType::Array(ArrayElemTypeDef::SquareBracket(item, _) | ArrayElemTypeDef::Qualified(item, _)) =
            data_type
        {
            data_type = item;
        }
        let is_allowed = match data_type {
            DataType::Custom(name, _) => {
                let name = Name::of(name, Kind::Function, Postgres)?;
                name.unqualified().is_some_and(functions::is_plain_postgres_type) || self.is_listed_function(&name)
            }
            DataType::Regclass => {
                self.is_listed_function(&Name { parts: vec!["regclass".into()], kind: Kind::Function })
            }
            other => syntax::is_plain_type(other),
        };
        if is_allowed { Ok(()) } else { Err(Fault::Type(data_type.to_string())) }
    }

    /// Checks a qualified name such as `t.column`.
    fn check_column(&mut self, parts: &[&Ident]) -> Result<(), Fault> {
        let [.., qualifier, column] = parts else { return Ok(()) };
        match self.dialect {
            Postgres => self.qualifiers.add_use(qualifier, column),
            // Under MariaDB's `sql_mode=ORACLE`, these use a sequence.
            MySql if ["nextval", "currval"].iter().any(|name| name.eq_ignore_ascii_case(&column.value)) => {
                Err(Fault::Function(format!("{qualifier}.{column}")))
            }
            MySql | Sqlite => Ok(()),
        }
    }

    /// Checks PostgreSQL's `t.column[1]` and `(value).field`. The second is `field(value)`, if there is no such field.
    fn check_fields(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<(), Fault> {
        // The parts of the qualified name at the start, for as long as it goes on.
        let mut column = if let Expr::Identifier(first) = root { vec![first] } else { Vec::new() };
        for access in chain {
            match access {
                AccessExpr::Dot(Expr::Identifier(part)) if !column.is_empty() => column.push(part),
                AccessExpr::Dot(Expr::Identifier(field)) => {
                    self.check_function_name(&field.clone().into(), functions::is_pure)?;
                }
                AccessExpr::Dot(other) => return Err(Fault::unsupported(format!(".{other}"))),
                AccessExpr::Subscript(_) => self.check_column(&std::mem::take(&mut column))?,
            }
        }
        self.check_column(&column)
    }
}
