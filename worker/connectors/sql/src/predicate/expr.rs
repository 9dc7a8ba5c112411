//! The predicate's tree.

use chrono::NaiveDateTime;
use lakeferry_common::{Error, Result};

use super::time::{Interval, TimeType, Unit};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expr {
    /// The name as the user wrote it.
    Column(String),
    Literal(Literal),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    IsNull(Box<Expr>),
    Is(Box<Expr>, bool),
    Compare(Box<Expr>, Comparison, Box<Expr>),
    Between {
        value: Box<Expr>,
        low: Box<Expr>,
        high: Box<Expr>,
    },
    In(Box<Expr>, Vec<Expr>),
    Like(Like),
    Binary(Box<Expr>, Operator, Box<Expr>),
    Case {
        operand: Option<Box<Expr>>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
    Cast(Box<Expr>, CastType),
    Extract(Field, Box<Expr>),
    Truncate(Unit, Box<Expr>),
    Call(Function, Vec<Expr>),
}

impl Expr {
    /// With a name as often as it is written.
    pub fn column_names(&self) -> Vec<&str> {
        let operands: Vec<&Self> = match self {
            Self::Column(name) => return vec![name],
            Self::Literal(_) => Vec::new(),
            Self::And(terms) | Self::Or(terms) | Self::Call(_, terms) => terms.iter().collect(),
            Self::Not(value)
            | Self::Negate(value)
            | Self::IsNull(value)
            | Self::Is(value, _)
            | Self::Cast(value, _)
            | Self::Extract(_, value)
            | Self::Truncate(_, value) => vec![value],
            Self::Compare(left, _, right) | Self::Binary(left, _, right) => vec![left, right],
            Self::Between { value, low, high } => vec![value, low, high],
            Self::In(value, list) => list.iter().chain([&**value]).collect(),
            Self::Like(like) => vec![&like.value, &like.pattern],
            Self::Case { operand, branches, otherwise } => {
                let branches = branches.iter().flat_map(|(when, then)| [when, then]);
                branches.chain(operand.as_deref()).chain([&**otherwise]).collect()
            }
        };
        operands.into_iter().flat_map(Self::column_names).collect()
    }

    pub fn is_constant(&self) -> bool {
        self.column_names().is_empty()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Literal {
    Null,
    Boolean(bool),
    /// Decimal digits with an optional sign, point and exponent, so that none is lost.
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
    Time(NaiveDateTime, TimeType),
    Interval(Interval),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Like {
    pub value: Box<Expr>,
    pub pattern: Box<Expr>,
    pub escape: Option<char>,
    pub ignore_case: bool,
}

pub(super) enum PatternPart {
    AnyText,
    AnyCharacter,
    Exactly(char),
}

impl Like {
    pub fn parts(&self, pattern: &str) -> Result<Vec<PatternPart>> {
        let mut parts = Vec::new();
        let mut chars = pattern.chars();
        while let Some(next) = chars.next() {
            parts.push(match next {
                _ if Some(next) == self.escape => PatternPart::Exactly(
                    chars.next().ok_or_else(|| Error::usage("a LIKE pattern ends with its escape character"))?,
                ),
                '%' => PatternPart::AnyText,
                '_' => PatternPart::AnyCharacter,
                _ => PatternPart::Exactly(next),
            });
        }
        Ok(parts)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Distinct,
}

impl Comparison {
    pub fn sql(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
            Self::Distinct => "IS DISTINCT FROM",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Concat,
    Json,
    JsonText,
}

impl Operator {
    pub fn sql(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
            Self::Concat => "||",
            Self::Json => "->",
            Self::JsonText => "->>",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CastType {
    Boolean,
    /// This and the others that hold a name hold PostgreSQL's.
    Integer(&'static str),
    Float(&'static str),
    /// With its precision and scale, if it has them.
    Numeric(Option<(u16, u16)>),
    Text(&'static str),
    Time(TimeType),
    Interval,
}

impl CastType {
    pub fn named(name: &str) -> Option<Self> {
        const HELD_AS_TEXT: [&str; 6] = ["text", "uuid", "json", "jsonb", "time", "inet"];
        Some(match name {
            "boolean" | "bool" => Self::Boolean,
            "smallint" | "int2" => Self::Integer("smallint"),
            "integer" | "int" | "int4" => Self::Integer("integer"),
            "bigint" | "int8" => Self::Integer("bigint"),
            "real" | "float4" => Self::Float("real"),
            "double precision" | "double" | "float" | "float8" => Self::Float("double precision"),
            "numeric" | "decimal" => Self::Numeric(None),
            "varchar" | "character varying" | "string" => Self::Text("text"),
            "date" => Self::Time(TimeType::Date),
            "timestamp" | "timestamp without time zone" | "datetime" => Self::Time(TimeType::Timestamp),
            "timestamptz" | "timestamp with time zone" => Self::Time(TimeType::TimestampTz),
            "interval" => Self::Interval,
            _ if name.ends_with(')') => {
                let digits = name.strip_prefix("numeric(").or(name.strip_prefix("decimal("))?.strip_suffix(')')?;
                let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
                Self::Numeric(Some((precision.parse().ok()?, scale.trim().parse().ok()?)))
            }
            _ => Self::Text(HELD_AS_TEXT.into_iter().find(|known| *known == name)?),
        })
    }
}

/// What EXTRACT takes from a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Unit(Unit),
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    Epoch,
}

impl Field {
    pub fn named(name: &str) -> Result<Self> {
        let mut others = [Self::DayOfWeek, Self::IsoDayOfWeek, Self::DayOfYear, Self::Epoch].into_iter();
        match others.find(|field| field.name().eq_ignore_ascii_case(name)) {
            Some(field) => Ok(field),
            None => Unit::named(name).map(Self::Unit),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Unit(unit) => unit.name(),
            Self::DayOfWeek => "dow",
            Self::IsoDayOfWeek => "isodow",
            Self::DayOfYear => "doy",
            Self::Epoch => "epoch",
        }
    }
}

/// A function whose result rests on its arguments alone, by its name in PostgreSQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Function(pub &'static str);

impl Function {
    /// Each with the fewest and the most arguments that it takes.
    const ALL: [(&str, usize, usize); 21] = [
        ("abs", 1, 1),
        ("btrim", 1, 2),
        ("ceil", 1, 1),
        ("coalesce", 2, 100),
        ("concat", 1, 100),
        ("floor", 1, 1),
        ("greatest", 2, 100),
        ("least", 2, 100),
        ("left", 2, 2),
        ("length", 1, 1),
        ("lower", 1, 1),
        ("ltrim", 1, 2),
        ("nullif", 2, 2),
        ("replace", 3, 3),
        ("right", 2, 2),
        ("round", 1, 2),
        ("rtrim", 1, 2),
        ("starts_with", 2, 2),
        ("strpos", 2, 2),
        ("substr", 2, 3),
        ("upper", 1, 1),
    ];

    pub fn named(written: &str, arguments: usize) -> Result<Self> {
        let name = match written {
            "ceiling" => "ceil",
            "char_length" | "character_length" => "length",
            "ifnull" => "coalesce",
            "instr" => "strpos",
            other => other,
        };
        match Self::ALL.into_iter().find(|(known, ..)| *known == name) {
            Some((name, fewest, most)) if (fewest..=most).contains(&arguments) => Ok(Self(name)),
            Some(_) => Err(Error::usage(format!("{written}() does not take {arguments} arguments"))),
            None => Err(Error::usage(format!(
                "the function {written}() with {arguments} arguments is not supported, since a filter must pick the \
                 same rows each time and on each side. Use now, date, date_trunc, date_part, mod, {}",
                Self::ALL.map(|(name, ..)| name).join(", ")
            ))),
        }
    }
}
