//! PostgreSQL's spellings.
//!
//! Sessions have no search path, so that no user's function stands in for a built-in one. That also hides
//! the operators and functions of `citext`, so what they do is spelled out.

use chrono::NaiveDateTime;
use lakeferry_common::Result;

use super::evaluate::is_citext;
use super::expr::{CastType, Comparison, Expr, Function, Like, Literal};
use super::render::{Renderer, hex};
use super::time::{DAY_MICROS, Interval, SECOND_MICROS, SORTABLE, TimeType};

pub(super) fn render(renderer: &Renderer<'_>, expr: &Expr) -> Result<String> {
    let compare = |left: &Expr, how, right: &Expr| Expr::Compare(left.clone().into(), how, right.clone().into());
    let searched =
        |branches, otherwise: &Expr| Expr::Case { operand: None, branches, otherwise: otherwise.clone().into() };
    match expr {
        // X'..' would be a string of bits.
        Expr::Literal(Literal::Bytes(bytes)) => Ok(format!("decode('{}', 'hex')", hex(bytes))),
        Expr::Like(like) if is_caseless(renderer, &like.value) => {
            renderer.standard(&Expr::Like(Like { ignore_case: true, ..like.clone() }))
        }
        // Each pair ignores case or not by its own types.
        Expr::In(value, list) if are_mixed(renderer, list.iter().chain([&**value])) => {
            renderer.expr(&Expr::Or(list.iter().map(|item| compare(value, Comparison::Equal, item)).collect()))
        }
        Expr::Between { value, low, high } if are_mixed(renderer, [&**value, low, high]) => {
            let ends = [compare(value, Comparison::GreaterOrEqual, low), compare(value, Comparison::LessOrEqual, high)];
            renderer.expr(&Expr::And(ends.into()))
        }
        Expr::Case { operand: Some(value), branches, otherwise } if is_caseless(renderer, value) => {
            let branch = |(when, then): &(Expr, Expr)| (compare(value, Comparison::Equal, when), then.clone());
            renderer.expr(&searched(branches.iter().map(branch).collect(), otherwise))
        }
        Expr::Call(Function(name), arguments) if are_caseless(renderer, arguments) => match (*name, &arguments[..]) {
            ("nullif", [value, other]) => {
                let equal = compare(value, Comparison::Equal, other);
                renderer.expr(&searched(vec![(equal, Expr::Literal(Literal::Null))], value))
            }
            ("strpos", _) => Ok(format!("strpos({})", renderer.compared(arguments)?.join(", "))),
            ("replace", _) => {
                let sql = renderer.each(arguments)?;
                let pattern = format!(r"regexp_replace({}, '([^a-zA-Z_0-9])', E'\\\\\\1', 'g')", sql[1]);
                Ok(format!("regexp_replace({}, {pattern}, {}, 'gi')", sql[0], sql[2]))
            }
            _ => renderer.standard(expr),
        },
        _ => renderer.standard(expr),
    }
}

pub(super) fn compared(renderer: &Renderer<'_>, exprs: &[&Expr]) -> Result<Vec<String>> {
    let sql = renderer.each(exprs.iter().copied())?;
    let ignores_case = are_caseless(renderer, exprs.iter().copied());
    Ok(if ignores_case { sql.iter().map(|sql| format!("lower({sql})")).collect() } else { sql })
}

/// Whether its type is `citext`.
fn is_caseless(renderer: &Renderer<'_>, expr: &Expr) -> bool {
    match expr {
        Expr::Column(name) => renderer.column(name).is_ok_and(is_citext),
        Expr::Call(Function("coalesce" | "greatest" | "least" | "nullif"), values) => are_caseless(renderer, values),
        Expr::Case { branches, otherwise, .. } => {
            are_caseless(renderer, branches.iter().map(|(_, then)| then).chain([&**otherwise]))
        }
        _ => false,
    }
}

/// Beside any other type of text, `citext` counts as that.
fn are_caseless<'e>(renderer: &Renderer<'_>, exprs: impl IntoIterator<Item = &'e Expr>) -> bool {
    let mut typed = typed(exprs).peekable();
    typed.peek().is_some() && typed.all(|expr| is_caseless(renderer, expr))
}

fn are_mixed<'e>(renderer: &Renderer<'_>, exprs: impl IntoIterator<Item = &'e Expr>) -> bool {
    let kinds: Vec<_> = typed(exprs).map(|expr| is_caseless(renderer, expr)).collect();
    kinds.contains(&true) && kinds.contains(&false)
}

/// Quoted text and NULL take the type of what they meet.
fn typed<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> impl Iterator<Item = &'e Expr> {
    exprs.into_iter().filter(|expr| !matches!(expr, Expr::Literal(Literal::Text(_) | Literal::Null)))
}

pub(super) fn time(time: NaiveDateTime, ty: TimeType) -> String {
    match ty {
        TimeType::Date => format!("DATE '{}'", time.date()),
        TimeType::Timestamp => format!("TIMESTAMP '{}'", time.format(SORTABLE)),
        TimeType::TimestampTz => format!("TIMESTAMPTZ '{}+00'", time.format(SORTABLE)),
    }
}

pub(super) fn interval(Interval { months, micros }: Interval) -> String {
    // Older servers take only 32 bits in each field. Signs are explicit so that none carries over.
    let (days, seconds, micros) = (micros / DAY_MICROS, micros % DAY_MICROS / SECOND_MICROS, micros % SECOND_MICROS);
    format!("INTERVAL '{months:+} months {days:+} days {seconds:+} seconds {micros:+} microseconds'")
}

pub(super) fn type_name(ty: CastType) -> String {
    match ty {
        CastType::Boolean => "boolean",
        CastType::Integer(name) | CastType::Float(name) | CastType::Text(name) => name,
        CastType::Numeric(None) => "numeric",
        CastType::Numeric(Some((precision, scale))) => return format!("numeric({precision},{scale})"),
        CastType::Time(TimeType::Date) => "date",
        CastType::Time(TimeType::Timestamp) => "timestamp",
        CastType::Time(TimeType::TimestampTz) => "timestamptz",
        CastType::Interval => "interval",
    }
    .into()
}
