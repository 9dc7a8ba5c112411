//! Patterns and the functions on text.

use lakeferry_common::Result;

use super::kind::{Kind, kind};
use super::{converted, refused};
use crate::Dialect;
use crate::predicate::expr::{Expr, Like, Literal, PatternPart};
use crate::predicate::render::Renderer;
use crate::predicate::time::TimeType;

/// The pattern is written anew, since Databricks fails on an escape before an ordinary character.
pub(super) fn like(renderer: &Renderer<'_>, like: &Like) -> Result<String> {
    let Expr::Literal(Literal::Text(written)) = &*like.pattern else {
        return Err(refused("LIKE with a pattern that is not plain 'text'"));
    };
    let mut pattern = String::new();
    for part in like.parts(written)? {
        match part {
            PatternPart::AnyText => pattern.push('%'),
            PatternPart::AnyCharacter => pattern.push('_'),
            PatternPart::Exactly(special @ ('%' | '_' | '\\')) => pattern.extend(['\\', special]),
            PatternPart::Exactly(other) => pattern.push(other),
        }
    }
    let value = converted(renderer, &like.value, Kind::Text)?;
    let operator = if like.ignore_case { "ILIKE" } else { "LIKE" };
    Ok(format!("({value} {operator} {})", Dialect::Databricks.literal(&pattern)))
}

/// The value as PostgreSQL casts it to text.
pub(super) fn printed(renderer: &Renderer<'_>, value: &Expr) -> Result<String> {
    let sql = renderer.expr(value)?;
    let has_fixed_scale = matches!(value, Expr::Column(_) | Expr::Literal(_) | Expr::Cast(..));
    Ok(match kind(renderer, value)? {
        Kind::Unknown | Kind::Text => sql,
        Kind::Time(TimeType::TimestampTz) => format!("(CAST({sql} AS STRING) || '+00')"),
        Kind::Boolean | Kind::Integer(_) | Kind::Decimal(_, 0) | Kind::Time(_) => format!("CAST({sql} AS STRING)"),
        // With more places, a small number gets an exponent unless `ANSI_MODE` is on.
        Kind::Decimal(_, ..=6) if has_fixed_scale => format!("CAST({sql} AS STRING)"),
        other => return Err(refused(format_args!("making text of {other}"))),
    })
}

pub(super) fn call(renderer: &Renderer<'_>, name: &str, arguments: &[Expr]) -> Result<String> {
    let argument = |(place, value): (usize, &Expr)| match (name, kind(renderer, value)?) {
        ("concat", Kind::Boolean) => Ok(format!("substr({}, 1, 1)", printed(renderer, value)?)),
        ("concat", _) => printed(renderer, value),
        ("length", Kind::Binary) => renderer.expr(value),
        ("left" | "right" | "substr", _) if place > 0 => {
            Ok(format!("try_cast({} AS INT)", converted(renderer, value, Kind::INT)?))
        }
        _ => converted(renderer, value, Kind::Text),
    };
    let sql = arguments.iter().enumerate().map(argument).collect::<Result<Vec<_>>>()?;
    let all = sql.join(", ");
    // Unlike `greatest`, this keeps a NULL.
    let at_least = |least: u8, number: &str| format!("(CASE WHEN {number} < {least} THEN {least} ELSE {number} END)");
    Ok(match (name, sql.as_slice()) {
        // Databricks' own `concat` gives NULL if any argument is NULL.
        ("concat", _) => format!("concat_ws('', {all})"),
        ("strpos", _) => format!("instr({all})"),
        ("starts_with", _) => format!("startswith({all})"),
        ("ltrim", [text, characters]) => format!("trim(LEADING {characters} FROM {text})"),
        ("rtrim", [text, characters]) => format!("trim(TRAILING {characters} FROM {text})"),
        ("left" | "right", [text, count]) => {
            let rest = at_least(0, &format!("length({text}) + {count}"));
            format!("{name}({text}, CASE WHEN {count} < 0 THEN {rest} ELSE {count} END)")
        }
        // Databricks would count a start below 1 from the end.
        ("substr", [text, start]) => format!("substr({text}, {})", at_least(1, start)),
        ("substr", [text, start, count]) => {
            format!(
                "substr({text}, {}, {})",
                at_least(1, start),
                at_least(0, &format!("{count} + least({start}, 1) - 1"))
            )
        }
        _ => format!("{name}({all})"),
    })
}
