//! From sqlparser's tree to ours. Whatever is not listed here is refused.

use chrono::{DateTime, SubsecRound, Utc};
use lakeferry_common::{Error, Result};
use sqlparser::ast::{self, BinaryOperator, Expr as Sql, UnaryOperator};

use super::expr::{CastType, Comparison, Expr, Field, Function, Like, Literal, Operator};
use super::time::{Interval, TimeType, Unit};
use super::{MAX_DEPTH, fold, too_deep, unsupported};

pub(super) struct Lowering {
    pub now: DateTime<Utc>,
}

impl Lowering {
    pub fn expr(&self, sql: &Sql, depth: usize) -> Result<Expr> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let lower = |sql: &Sql| self.expr(sql, depth + 1);
        let boxed = |sql: &Sql| lower(sql).map(Box::new);
        let call = |name: &str, arguments: &[Option<&Sql>]| {
            self.call(name, arguments.iter().flatten().map(|argument| lower(argument)).collect::<Result<_>>()?)
        };
        let negated = |negate: bool, expr: Expr| if negate { Expr::Not(Box::new(expr)) } else { expr };
        Ok(match sql {
            Sql::Identifier(name) => Expr::Column(name.value.clone()),
            Sql::Value(value) => Expr::Literal(literal(&value.value)?),
            Sql::Nested(inner) => self.expr(inner, depth)?,
            Sql::BinaryOp { left, op, right } => match op {
                BinaryOperator::And => Expr::And(chain(sql, op).map(lower).collect::<Result<_>>()?),
                BinaryOperator::Or => Expr::Or(chain(sql, op).map(lower).collect::<Result<_>>()?),
                _ => binary(lower(left)?, op, lower(right)?)?,
            },
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => Expr::Not(boxed(expr)?),
            Sql::UnaryOp { op: UnaryOperator::Minus, expr } => fold::negate(lower(expr)?)?,
            Sql::UnaryOp { op: UnaryOperator::Plus, expr } => lower(expr)?,
            Sql::IsNull(expr) | Sql::IsUnknown(expr) => Expr::IsNull(boxed(expr)?),
            Sql::IsNotNull(expr) | Sql::IsNotUnknown(expr) => negated(true, Expr::IsNull(boxed(expr)?)),
            Sql::IsTrue(expr) => Expr::Is(boxed(expr)?, true),
            Sql::IsFalse(expr) => Expr::Is(boxed(expr)?, false),
            Sql::IsNotTrue(expr) => negated(true, Expr::Is(boxed(expr)?, true)),
            Sql::IsNotFalse(expr) => negated(true, Expr::Is(boxed(expr)?, false)),
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => negated(
                matches!(sql, Sql::IsNotDistinctFrom(..)),
                Expr::Compare(boxed(left)?, Comparison::Distinct, boxed(right)?),
            ),
            Sql::In { expr, target: ast::InTarget::List(list), negated: negate, global: false } => {
                negated(*negate, Expr::In(boxed(expr)?, list.iter().map(lower).collect::<Result<_>>()?))
            }
            Sql::Between { expr, negated: negate, low, high } => {
                negated(*negate, Expr::Between { value: boxed(expr)?, low: boxed(low)?, high: boxed(high)? })
            }
            Sql::Like { negated: negate, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated: negate, any: false, expr, pattern, escape_char } => {
                let escape = escape(escape_char.as_deref().map(lower).transpose()?)?;
                let ignore_case = matches!(sql, Sql::ILike { .. });
                negated(
                    *negate,
                    Expr::Like(Like { value: boxed(expr)?, pattern: boxed(pattern)?, escape, ignore_case }),
                )
            }
            Sql::Case { operand, conditions, else_result, .. } => Expr::Case {
                operand: operand.as_deref().map(boxed).transpose()?,
                branches: conditions
                    .iter()
                    .map(|branch| Ok((lower(&branch.condition)?, lower(&branch.result)?)))
                    .collect::<Result<_>>()?,
                otherwise: Box::new(else_result.as_deref().map_or(Ok(Expr::Literal(Literal::Null)), lower)?),
            },
            Sql::Cast { kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, expr, data_type, format: None } => {
                fold::cast(lower(expr)?, cast_type(data_type)?)?
            }
            Sql::TypedString(typed) => {
                fold::cast(Expr::Literal(literal(&typed.value.value)?), cast_type(&typed.data_type)?)?
            }
            Sql::Interval(ast::Interval { value, leading_field, last_field: None, .. }) => {
                let Expr::Literal(Literal::Text(amount) | Literal::Number(amount)) = lower(value)? else {
                    return Err(unsupported(sql));
                };
                let unit = leading_field.as_ref().map(|unit| format!(" {unit}")).unwrap_or_default();
                Expr::Literal(Literal::Interval(Interval::parse(&format!("{amount}{unit}"))?))
            }
            Sql::AtTimeZone { timestamp, time_zone } if time_zone.to_string().eq_ignore_ascii_case("'UTC'") => {
                fold::cast(lower(timestamp)?, CastType::Time(TimeType::Timestamp))?
            }
            Sql::Extract { field, expr, .. } => {
                Expr::Extract(Field::named(field.to_string().trim_matches('\''))?, boxed(expr)?)
            }
            Sql::Ceil { expr, field: ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                call("ceil", &[Some(expr)])?
            }
            Sql::Floor { expr, field: ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                call("floor", &[Some(expr)])?
            }
            Sql::Position { expr, r#in } => call("strpos", &[Some(r#in), Some(expr)])?,
            Sql::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                call("substr", &[Some(expr), Some(from), substring_for.as_deref()])?
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    Some(ast::TrimWhereField::Both) | None => "btrim",
                };
                let mut arguments = vec![Some(&**expr), trim_what.as_deref()];
                arguments.extend(trim_characters.iter().flatten().map(Some));
                call(name, &arguments)?
            }
            // The parser takes this bare word for a function, but tables have such columns.
            Sql::Function(ast::Function { name, args: ast::FunctionArguments::None, .. })
                if name.to_string().eq_ignore_ascii_case("user") =>
            {
                Expr::Column(name.to_string())
            }
            Sql::Function(function) => {
                let name = function.name.to_string().to_lowercase();
                let arguments = plain_arguments(function).ok_or_else(|| unsupported(sql))?;
                call(&name, &arguments.into_iter().map(Some).collect::<Vec<_>>())?
            }
            Sql::Subquery(query) | Sql::Exists { subquery: query, .. } => return Err(subquery(query)),
            Sql::In { target: ast::InTarget::Subquery(query), .. } => return Err(subquery(query)),
            _ => return Err(unsupported(sql)),
        })
    }

    fn call(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let now = |ty| fold::time(self.now.naive_utc().trunc_subsecs(6), ty);
        Ok(match (name, arguments.as_slice()) {
            ("now" | "current_timestamp", []) => now(TimeType::TimestampTz),
            ("localtimestamp", []) => now(TimeType::Timestamp),
            ("current_date", []) => now(TimeType::Date),
            ("date", [value]) => {
                // SQLite's users know the date by this name.
                let is_now = matches!(value, Expr::Literal(Literal::Text(text)) if text == "now");
                if is_now { now(TimeType::Date) } else { fold::cast(value.clone(), CastType::Time(TimeType::Date))? }
            }
            ("date_trunc", [Expr::Literal(Literal::Text(unit)), value]) => {
                fold::truncate(Unit::named(unit)?, value.clone())
            }
            ("date_part", [Expr::Literal(Literal::Text(field)), value]) => {
                Expr::Extract(Field::named(field)?, Box::new(value.clone()))
            }
            ("mod", [left, right]) => fold::binary(left.clone(), Operator::Remainder, right.clone())?,
            _ => Expr::Call(Function::named(name, arguments.len())?, arguments),
        })
    }
}

/// The terms of `a AND b AND c`, found without recursion.
fn chain<'a>(mut sql: &'a Sql, joiner: &BinaryOperator) -> impl Iterator<Item = &'a Sql> {
    let mut terms = Vec::new();
    while let Sql::BinaryOp { left, op, right } = sql
        && op == joiner
    {
        terms.push(&**right);
        sql = left;
    }
    terms.push(sql);
    terms.into_iter().rev()
}

fn binary(left: Expr, op: &BinaryOperator, right: Expr) -> Result<Expr> {
    let comparison = match op {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::NotEqual,
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::LessOrEqual,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::GtEq => Comparison::GreaterOrEqual,
        _ => return fold::binary(left, operator(op)?, right),
    };
    Ok(Expr::Compare(Box::new(left), comparison, Box::new(right)))
}

fn operator(op: &BinaryOperator) -> Result<Operator> {
    Ok(match op {
        BinaryOperator::Plus => Operator::Add,
        BinaryOperator::Minus => Operator::Subtract,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Remainder,
        BinaryOperator::StringConcat => Operator::Concat,
        BinaryOperator::Arrow => Operator::Json,
        BinaryOperator::LongArrow => Operator::JsonText,
        _ => return Err(unsupported(format_args!("the operator {op}"))),
    })
}

fn literal(value: &ast::Value) -> Result<Literal> {
    use ast::Value::*;
    match value {
        Null => Some(Literal::Null),
        Boolean(boolean) => Some(Literal::Boolean(*boolean)),
        Number(digits, false) => {
            let digits = digits.replace('_', "");
            let starts_well = digits.starts_with(|first: char| first.is_ascii_digit() || first == '.');
            (starts_well && digits.parse::<f64>().is_ok()).then_some(Literal::Number(digits))
        }
        SingleQuotedString(text) | EscapedStringLiteral(text) | UnicodeStringLiteral(text) => {
            if text.contains('\0') {
                return Err(Error::usage("text in it holds a NUL character, which SQL cannot carry"));
            }
            Some(Literal::Text(text.clone()))
        }
        HexStringLiteral(hex) => from_hex(hex).map(Literal::Bytes),
        _ => None,
    }
    .ok_or_else(|| unsupported(format_args!("the value {value}")))
}

pub(super) fn from_hex(hex: &str) -> Option<Vec<u8>> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect()
}

fn escape(given: Option<Expr>) -> Result<Option<char>> {
    match given {
        None => Ok(Some('\\')),
        Some(Expr::Literal(Literal::Text(text))) if text.chars().count() <= 1 => Ok(text.chars().next()),
        Some(_) => Err(Error::usage("ESCAPE takes one character in 'single quotes'")),
    }
}

fn cast_type(data_type: &ast::DataType) -> Result<CastType> {
    let name = data_type.to_string().to_lowercase();
    CastType::named(&name).ok_or_else(|| unsupported(format_args!("the type {name}")))
}

/// `None` for a call with anything more than a list of values, such as OVER or DISTINCT.
fn plain_arguments(function: &ast::Function) -> Option<Vec<&Sql>> {
    let ast::Function {
        parameters: ast::FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group,
        args,
        ..
    } = function
    else {
        return None;
    };
    match args {
        ast::FunctionArguments::None => Some(Vec::new()),
        ast::FunctionArguments::List(ast::FunctionArgumentList { duplicate_treatment: None, args, clauses })
            if clauses.is_empty() && within_group.is_empty() =>
        {
            let values = args.iter().map(|argument| match argument {
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) => Some(value),
                _ => None,
            });
            values.collect()
        }
        _ => None,
    }
}

fn subquery(query: &ast::Query) -> Error {
    unsupported(format_args!("the subquery ({query})"))
}
