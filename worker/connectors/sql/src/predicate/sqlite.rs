//! SQLite's spellings, chosen to mean what the predicate means in PostgreSQL.
//!
//! SQLite keeps a time as text in one of several forms, or as a number, and a whole decimal as an
//! integer. So the spelling of an operation rests on the kind of its operands.

use lakeferry_common::schema::ColumnType;
use lakeferry_common::{Error, Result};

use super::expr::{CastType, Expr, Field, Function, Like, Literal, Operator, PatternPart};
use super::render::Renderer;
use super::time::{Interval, SECOND_MICROS, SORTABLE, TimeType, Unit, parse_time};
use super::unsupported;
use crate::Dialect;

/// Where kinds meet, the later one wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Other,
    Boolean,
    Integer,
    Fraction,
    Date,
    Timestamp,
}

fn kind(renderer: &Renderer<'_>, expr: &Expr) -> Kind {
    let of_time = |ty| if ty == TimeType::Date { Kind::Date } else { Kind::Timestamp };
    match expr {
        Expr::Column(name) => match renderer.column(name).map(|column| &column.ty) {
            Ok(ColumnType::Boolean) => Kind::Boolean,
            Ok(ColumnType::SmallInt | ColumnType::Int | ColumnType::BigInt) => Kind::Integer,
            Ok(ColumnType::Float | ColumnType::Double | ColumnType::Decimal { .. }) => Kind::Fraction,
            Ok(ColumnType::Date) => Kind::Date,
            Ok(ColumnType::Timestamp | ColumnType::TimestampTz) => Kind::Timestamp,
            _ => Kind::Other,
        },
        Expr::Literal(Literal::Boolean(_)) | Expr::Cast(_, CastType::Boolean) => Kind::Boolean,
        Expr::Literal(Literal::Number(digits)) if digits.parse::<i64>().is_ok() => Kind::Integer,
        Expr::Cast(_, CastType::Integer(_)) => Kind::Integer,
        Expr::Literal(Literal::Number(_)) | Expr::Cast(_, CastType::Float(_) | CastType::Numeric(_)) => Kind::Fraction,
        Expr::Extract(..) => Kind::Fraction,
        Expr::Literal(Literal::Time(_, ty)) | Expr::Cast(_, CastType::Time(ty)) => of_time(*ty),
        Expr::Literal(Literal::Interval(_)) | Expr::Truncate(..) => Kind::Timestamp,
        Expr::Negate(value) => kind(renderer, value),
        Expr::Call(Function("abs" | "ceil" | "floor" | "round"), values) => widest(renderer, values),
        Expr::Binary(_, Operator::Concat | Operator::Json | Operator::JsonText, _) => Kind::Other,
        Expr::Binary(left, _, right) => widest(renderer, [&**left, right]),
        Expr::Case { branches, otherwise, .. } => {
            widest(renderer, branches.iter().map(|(_, then)| then).chain([&**otherwise]))
        }
        Expr::Call(Function("coalesce" | "nullif" | "greatest" | "least"), values) => widest(renderer, values),
        _ => Kind::Other,
    }
}

fn widest<'e>(renderer: &Renderer<'_>, exprs: impl IntoIterator<Item = &'e Expr>) -> Kind {
    exprs.into_iter().map(|expr| kind(renderer, expr)).max().unwrap_or(Kind::Other)
}

pub(super) fn render(renderer: &Renderer<'_>, expr: &Expr) -> Result<String> {
    Ok(match expr {
        Expr::Column(_) if kind(renderer, expr) == Kind::Boolean => boolean(&renderer.standard(expr)?),
        // The words TRUE and FALSE would mean columns of those names.
        Expr::Literal(Literal::Boolean(truth)) => u8::from(*truth).to_string(),
        Expr::Is(value, truth) => format!("((NOT {}) IS {})", renderer.expr(value)?, u8::from(!truth)),
        Expr::Literal(Literal::Time(time, TimeType::Date)) => format!("'{}'", time.date()),
        Expr::Literal(Literal::Time(time, _)) => format!("'{time}'"),
        Expr::Literal(Literal::Interval(_)) => return Err(time_arithmetic()),
        Expr::Like(like) => format!("({} GLOB {})", renderer.expr(&like.value)?, glob(like)?),
        Expr::Binary(left, Operator::JsonText, right) => {
            let (json, key) = (renderer.expr(left)?, renderer.expr(right)?);
            let text = format!("CAST({json} ->> {key} AS TEXT)");
            format!("(CASE {json} -> {key} WHEN 'true' THEN 'true' WHEN 'false' THEN 'false' ELSE {text} END)")
        }
        Expr::Binary(left, operator, right) => match (kind(renderer, expr), operator) {
            (Kind::Date | Kind::Timestamp, _) => shift(renderer, left, *operator, right)?,
            (Kind::Fraction, Operator::Divide | Operator::Remainder) => {
                let (left, right) = (renderer.expr(left)?, renderer.expr(right)?);
                let quotient = format!("(CAST({left} AS REAL) / {right})");
                match operator {
                    Operator::Divide => quotient,
                    _ => format!("({left} - {right} * CAST({quotient} AS INTEGER))"),
                }
            }
            _ => renderer.standard(expr)?,
        },
        Expr::Cast(value, to) => cast(&renderer.expr(value)?, kind(renderer, value), *to)?,
        Expr::Extract(field, value) => extract(*field, &renderer.expr(value)?),
        Expr::Truncate(unit, value) => truncate(*unit, &renderer.expr(value)?),
        Expr::Call(function, arguments) => match call(renderer, *function, arguments)? {
            Some(sql) => sql,
            None => renderer.standard(expr)?,
        },
        _ => renderer.standard(expr)?,
    })
}

pub(super) fn compared(renderer: &Renderer<'_>, exprs: &[&Expr]) -> Result<Vec<String>> {
    let kind = widest(renderer, exprs.iter().copied());
    let comparable = |expr: &&Expr| match (kind, expr) {
        (Kind::Date | Kind::Timestamp, Expr::Literal(Literal::Time(time, _))) => {
            Ok(format!("'{}'", time.format(SORTABLE)))
        }
        (Kind::Date | Kind::Timestamp, Expr::Literal(Literal::Text(text))) => {
            Ok(format!("'{}'", parse_time(text, TimeType::TimestampTz)?.format(SORTABLE)))
        }
        (Kind::Date | Kind::Timestamp, _) => Ok(sortable(&renderer.expr(expr)?, "")),
        (Kind::Boolean, Expr::Literal(Literal::Text(_))) => Ok(boolean(&renderer.expr(expr)?)),
        // Left as SQLite gives it, a JSON number compares as a number.
        (Kind::Boolean | Kind::Integer | Kind::Fraction, Expr::Binary(_, Operator::JsonText, _)) => {
            renderer.standard(expr)
        }
        (Kind::Integer | Kind::Fraction, Expr::Literal(Literal::Text(text)))
            if text.parse::<f64>().is_ok_and(f64::is_finite) =>
        {
            Ok(format!("({} + 0)", renderer.expr(expr)?))
        }
        _ => renderer.expr(expr),
    };
    exprs.iter().map(comparable).collect()
}

/// Reads the words that a copy also reads as booleans.
fn boolean(value: &str) -> String {
    let words =
        "WHEN 'true' THEN 1 WHEN 't' THEN 1 WHEN '1' THEN 1 WHEN 'false' THEN 0 WHEN 'f' THEN 0 WHEN '0' THEN 0";
    format!("(CASE lower({value}) {words} ELSE {value} END)")
}

/// A time in UTC, in the form of [`SORTABLE`].
fn sortable(time: &str, modifiers: &str) -> String {
    format!("(datetime({time}, 'auto'{modifiers}) || {})", fraction(time))
}

/// The point and six digits, taken from the text because SQLite's own functions keep only three.
fn fraction(time: &str) -> String {
    format!("substr(printf('%.6f', CAST(substr({time}, 20, 7) AS REAL)), -7)")
}

/// A time as PostgreSQL prints it, with no zeros at the end of its fraction.
fn timestamp(time: &str, modifiers: &str) -> String {
    format!("rtrim(rtrim({}, '0'), '.')", sortable(time, modifiers))
}

fn shift(renderer: &Renderer<'_>, left: &Expr, operator: Operator, right: &Expr) -> Result<String> {
    let sign = if operator == Operator::Subtract { -1 } else { 1 };
    match (left, operator, right) {
        (time, Operator::Add | Operator::Subtract, Expr::Literal(Literal::Interval(interval)))
        | (Expr::Literal(Literal::Interval(interval)), Operator::Add, time)
            if interval.micros % SECOND_MICROS == 0 =>
        {
            let Interval { months, micros } = interval.times(sign.into())?;
            let modifiers = format!(", '{months:+} months', 'floor', '{:+} seconds'", micros / SECOND_MICROS);
            Ok(timestamp(&renderer.expr(time)?, &modifiers))
        }
        (date, Operator::Add | Operator::Subtract, days)
            if kind(renderer, date) == Kind::Date && kind(renderer, days) == Kind::Integer =>
        {
            Ok(format!("date({}, 'auto', ({sign} * {}) || ' days')", renderer.expr(date)?, renderer.expr(days)?))
        }
        _ => Err(time_arithmetic()),
    }
}

fn time_arithmetic() -> Error {
    Error::usage(
        "on SQLite, a column's time can only be moved by a fixed interval of whole seconds, or a date by days. \
         Write it like [end] > [start] + interval '1 hour'",
    )
}

fn cast(value: &str, from: Kind, to: CastType) -> Result<String> {
    Ok(match to {
        CastType::Boolean => format!("({} <> 0)", boolean(value)),
        CastType::Integer(_) if from == Kind::Fraction => format!("CAST(round({value}) AS INTEGER)"),
        CastType::Integer(_) => format!("CAST({value} AS INTEGER)"),
        CastType::Float(_) => format!("CAST({value} AS REAL)"),
        CastType::Numeric(None) => format!("CAST({value} AS NUMERIC)"),
        CastType::Numeric(Some((_, scale))) => format!("round({value}, {scale})"),
        CastType::Text("time") => format!("time({value}, 'auto')"),
        CastType::Text(_) if from == Kind::Boolean => {
            format!("(CASE {value} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END)")
        }
        CastType::Text(_) => format!("CAST({value} AS TEXT)"),
        CastType::Time(TimeType::Date) => format!("date({value}, 'auto')"),
        CastType::Time(_) => timestamp(value, ""),
        CastType::Interval => return Err(time_arithmetic()),
    })
}

fn extract(field: Field, time: &str) -> String {
    let number = |code: char| format!("CAST(strftime('%{code}', {time}, 'auto') AS INTEGER)");
    match field {
        Field::Unit(Unit::Year) => number('Y'),
        Field::Unit(Unit::Quarter) => format!("(({} + 2) / 3)", number('m')),
        Field::Unit(Unit::Month) => number('m'),
        Field::Unit(Unit::Week) => number('V'),
        Field::Unit(Unit::Day) => number('d'),
        Field::Unit(Unit::Hour) => number('H'),
        Field::Unit(Unit::Minute) => number('M'),
        Field::Unit(Unit::Second) => format!("({} + {})", number('S'), fraction(time)),
        Field::DayOfWeek => number('w'),
        Field::IsoDayOfWeek => number('u'),
        Field::DayOfYear => number('j'),
        Field::Epoch => format!("({} + {})", number('s'), fraction(time)),
    }
}

fn truncate(unit: Unit, time: &str) -> String {
    let start = |modifiers: &str| format!("datetime({time}, 'auto', {modifiers})");
    match unit {
        Unit::Year => start("'start of year'"),
        Unit::Quarter => {
            start(&format!("'start of month', ((1 - {}) % 3) || ' months'", extract(Field::Unit(Unit::Month), time)))
        }
        Unit::Month => start("'start of month'"),
        Unit::Week => start("'start of day', '-6 days', 'weekday 1'"),
        Unit::Day => start("'start of day'"),
        Unit::Hour => format!("strftime('%Y-%m-%d %H:00:00', {time}, 'auto')"),
        Unit::Minute => format!("strftime('%Y-%m-%d %H:%M:00', {time}, 'auto')"),
        Unit::Second => format!("datetime({time}, 'auto')"),
    }
}

/// `None` for a function that SQLite has under the same name.
fn call(renderer: &Renderer<'_>, Function(name): Function, arguments: &[Expr]) -> Result<Option<String>> {
    let sql = match name {
        "greatest" | "least" | "nullif" => renderer.compared(arguments)?,
        "btrim" | "strpos" | "starts_with" | "left" | "right" | "substr" | "floor" | "ceil" => {
            renderer.each(arguments)?
        }
        _ => return Ok(None),
    };
    let all = sql.join(", ");
    Ok(Some(match (name, sql.as_slice()) {
        ("btrim", _) => format!("trim({all})"),
        ("strpos", _) => format!("instr({all})"),
        ("starts_with", _) => format!("(instr({all}) = 1)"),
        ("left", [text, count]) => {
            format!("substr({text}, 1, iif({count} < 0, max(length({text}) + {count}, 0), {count}))")
        }
        ("right", [text, count]) => {
            format!("substr({text}, iif({count} < 0, 1 - {count}, max(length({text}) - {count}, 0) + 1))")
        }
        // SQLite would count a start below 1 from the end.
        ("substr", [text, start]) => format!("substr({text}, max({start}, 1))"),
        ("substr", [text, start, count]) => {
            format!("substr({text}, max({start}, 1), max({count} + min({start}, 1) - 1, 0))")
        }
        ("floor", _) => format!("(CAST({all} AS INTEGER) - ({all} < CAST({all} AS INTEGER)))"),
        ("ceil", _) => format!("(CAST({all} AS INTEGER) + ({all} > CAST({all} AS INTEGER)))"),
        // SQLite's max and min give NULL if any argument is NULL.
        ("greatest" | "least", values) => {
            let values: Vec<_> = values.iter().map(|value| format!("coalesce({value}, {all})")).collect();
            format!("{}({})", if name == "least" { "min" } else { "max" }, values.join(", "))
        }
        _ => format!("{name}({all})"),
    }))
}

/// SQLite's own LIKE ignores the case of ASCII letters and of no others.
fn glob(like: &Like) -> Result<String> {
    let Expr::Literal(Literal::Text(pattern)) = &*like.pattern else {
        return Err(unsupported("on SQLite, LIKE with a pattern that is not plain 'text'"));
    };
    let mut glob = String::new();
    for part in like.parts(pattern)? {
        match part {
            PatternPart::AnyText => glob.push('*'),
            PatternPart::AnyCharacter => glob.push('?'),
            PatternPart::Exactly(special @ ('*' | '?' | '[')) => glob.extend(['[', special, ']']),
            PatternPart::Exactly(letter) if like.ignore_case && letter.is_alphabetic() => {
                let cases = [letter.to_lowercase().collect::<Vec<_>>(), letter.to_uppercase().collect()];
                glob.extend(['[', letter]);
                glob.extend(cases.iter().filter(|case| case.len() == 1 && case[0] != letter).flatten());
                glob.push(']');
            }
            PatternPart::Exactly(other) => glob.push(other),
        }
    }
    Ok(Dialect::Sqlite.literal(&glob))
}
