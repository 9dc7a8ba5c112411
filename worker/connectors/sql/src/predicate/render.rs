//! Writes the tree as SQL: here what all dialects spell alike, and the rest in a file for each.
//!
//! Every result is a single term or is in parentheses, so no system's precedence matters.

use lakeferry_common::source::SourceColumn;
use lakeferry_common::{Error, Result};

use super::expr::{Expr, Literal};
use super::{MAX_BYTES, databricks, names, postgres, sqlite};
use crate::Dialect;

pub(super) struct Renderer<'a> {
    pub dialect: Dialect,
    pub columns: &'a [SourceColumn],
}

impl Renderer<'_> {
    pub fn expr(&self, expr: &Expr) -> Result<String> {
        let sql = match self.dialect {
            Dialect::Postgres => postgres::render(self, expr),
            Dialect::Sqlite => sqlite::render(self, expr),
            Dialect::Databricks => databricks::render(self, expr),
        }?;
        // Some forms repeat an operand, so nesting them doubles the text at each level.
        if sql.len() > 64 * MAX_BYTES {
            return Err(Error::usage("it is too complex for this source: nest fewer functions"));
        }
        Ok(sql)
    }

    pub fn each<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<String>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    /// Standard SQL, for whatever a dialect has no spelling of its own.
    pub fn standard(&self, expr: &Expr) -> Result<String> {
        Ok(match expr {
            Expr::Column(name) => self.dialect.identifier(&self.column(name)?.name),
            Expr::Literal(literal) => self.literal(literal),
            Expr::And(terms) => balanced(&self.each(terms)?, " AND "),
            Expr::Or(terms) => balanced(&self.each(terms)?, " OR "),
            Expr::Not(value) => format!("(NOT {})", self.expr(value)?),
            Expr::Negate(value) => format!("(- {})", self.expr(value)?),
            Expr::IsNull(value) => format!("({} IS NULL)", self.expr(value)?),
            Expr::Is(value, truth) => format!("({} IS {})", self.expr(value)?, self.literal(&Literal::Boolean(*truth))),
            Expr::Compare(left, comparison, right) => {
                format!("({})", self.compared([&**left, right])?.join(&format!(" {} ", comparison.sql())))
            }
            Expr::Between { value, low, high } => {
                let sql = self.compared([&**value, low, high])?;
                format!("({} BETWEEN {} AND {})", sql[0], sql[1], sql[2])
            }
            Expr::In(value, list) => {
                let sql = self.compared([&**value].into_iter().chain(list))?;
                format!("({} IN ({}))", sql[0], sql[1..].join(", "))
            }
            Expr::Like(like) => {
                let (value, pattern) = (self.expr(&like.value)?, self.expr(&like.pattern)?);
                let operator = if like.ignore_case { "ILIKE" } else { "LIKE" };
                let escape = self.dialect.literal(&like.escape.map(String::from).unwrap_or_default());
                format!("({value} {operator} {pattern} ESCAPE {escape})")
            }
            Expr::Binary(left, operator, right) => {
                format!("({} {} {})", self.expr(left)?, operator.sql(), self.expr(right)?)
            }
            Expr::Case { operand, branches, otherwise } => self.case(operand.as_deref(), branches, otherwise)?,
            Expr::Cast(value, to) => format!("CAST({} AS {})", self.expr(value)?, postgres::type_name(*to)),
            Expr::Extract(field, value) => format!("EXTRACT({} FROM {})", field.name(), self.expr(value)?),
            Expr::Truncate(unit, value) => format!("date_trunc('{}', {})", unit.name(), self.expr(value)?),
            Expr::Call(function, arguments) => format!("{}({})", function.0, self.each(arguments)?.join(", ")),
        })
    }

    /// Values that are compared with each other, in a form in which they compare rightly.
    pub fn compared<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<String>> {
        let exprs = Vec::from_iter(exprs);
        match self.dialect {
            Dialect::Postgres => postgres::compared(self, &exprs),
            Dialect::Sqlite => sqlite::compared(self, &exprs),
            Dialect::Databricks => databricks::compared(self, &exprs),
        }
    }

    fn literal(&self, literal: &Literal) -> String {
        match literal {
            Literal::Null => "NULL".into(),
            Literal::Boolean(truth) => if *truth { "TRUE" } else { "FALSE" }.into(),
            Literal::Number(digits) => digits.clone(),
            Literal::Text(text) => self.dialect.literal(text),
            Literal::Bytes(bytes) => format!("X'{}'", hex(bytes)),
            Literal::Time(time, ty) => postgres::time(*time, *ty),
            Literal::Interval(interval) => postgres::interval(*interval),
        }
    }

    fn case(&self, operand: Option<&Expr>, branches: &[(Expr, Expr)], otherwise: &Expr) -> Result<String> {
        let whens = branches.iter().map(|(when, _)| when);
        let (operand, whens) = match operand {
            Some(operand) => {
                let mut sql = self.compared([operand].into_iter().chain(whens))?;
                (format!(" {}", sql.remove(0)), sql)
            }
            None => (String::new(), self.each(whens)?),
        };
        let thens = self.each(branches.iter().map(|(_, then)| then))?;
        let branches: String =
            whens.iter().zip(thens).map(|(when, then)| format!(" WHEN {when} THEN {then}")).collect();
        Ok(format!("(CASE{operand}{branches} ELSE {} END)", self.expr(otherwise)?))
    }

    pub fn column(&self, written: &str) -> Result<&SourceColumn> {
        Ok(&self.columns[names::find(self.columns, written)?])
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Groups a long chain, since a server reads it as a tree as deep as it is long, and limits depth.
fn balanced(terms: &[String], joiner: &str) -> String {
    const LONGEST_RUN: usize = 8;
    if terms.len() <= LONGEST_RUN {
        return format!("({})", terms.join(joiner));
    }
    let (left, right) = terms.split_at(terms.len() / 2);
    format!("({}{joiner}{})", balanced(left, joiner), balanced(right, joiner))
}
