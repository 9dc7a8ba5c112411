//! Picks from Arrow arrays the rows that PostgreSQL would pick, or refuses.
//!
//! A construct is refused by the kinds of its operands, so evaluating no rows finds every such refusal.
//! Every branch is evaluated for every row. So an operation that the source would fail, such as a
//! division by zero, gives NULL: the source picked no row by its result.

mod arithmetic;
mod compare;
mod convert;
mod kind;
mod numeric;
mod skipping;
#[cfg(test)]
mod tests;
mod text;
mod times;
mod values;

use std::cell::Cell;
use std::fmt::Display;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::kernels::{boolean, nullif::nullif, zip::zip};
use arrow::error::ArrowError;
use lakeferry_common::source::SourceColumn;
use lakeferry_common::{Error, Result};

use self::kind::Kind;
pub(super) use self::skipping::Skipping;
use self::text::Casing;
use self::values::{Values, aligned, unified};
use super::expr::{Comparison, Expr, Function, Literal, Operator};
use super::names;

pub(super) fn matches(
    expr: &Expr,
    columns: &[SourceColumn],
    column: &dyn Fn(usize) -> ArrayRef,
    rows: usize,
) -> Result<BooleanArray> {
    let picked = |evaluator: &Evaluator<'_>| Ok(evaluator.expr(expr)?.spread(rows)?.truths()?.is(true));
    let mut evaluator = Evaluator::new(columns, column);
    let first = picked(&evaluator)?;
    // The source's locale is unknown, so the answer counts only if every locale would give it.
    if evaluator.casing_mattered.get() {
        for casing in [Casing::LetterByLetter, Casing::Full] {
            evaluator.casing = casing;
            if picked(&evaluator)? != first {
                return Err(refused(
                    "changing the case of letters outside ASCII, as lower, upper, ILIKE and citext do,",
                ));
            }
        }
    }
    Ok(first)
}

pub(super) fn is_citext(column: &SourceColumn) -> bool {
    Kind::of_column(column) == Kind::Caseless
}

fn refused(what: impl Display) -> Error {
    Error::usage(format!(
        "{what} might pick other rows in the target than at the source, so it cannot say which rows to replace. \
         Write the condition without it, or use --mode merge"
    ))
}

fn kernel_failed(error: ArrowError) -> Error {
    Error::failed(format!("evaluating it on the target's rows: {error}"))
}

trait Truths {
    /// SQL's `IS TRUE` or `IS FALSE`, which is never NULL.
    fn is(&self, truth: bool) -> Self;
}

impl Truths for BooleanArray {
    fn is(&self, truth: bool) -> Self {
        let values = if truth { self.values().clone() } else { !self.values() };
        self.nulls().map_or_else(|| values.clone(), |nulls| &values & nulls.inner()).into()
    }
}

struct Evaluator<'a> {
    columns: &'a [SourceColumn],
    column: &'a dyn Fn(usize) -> ArrayRef,
    casing: Casing,
    /// The case of text outside ASCII was changed.
    casing_mattered: Cell<bool>,
}

impl<'a> Evaluator<'a> {
    fn new(columns: &'a [SourceColumn], column: &'a dyn Fn(usize) -> ArrayRef) -> Self {
        Self { columns, column, casing: Casing::Ascii, casing_mattered: Cell::new(false) }
    }

    fn expr(&self, expr: &Expr) -> Result<Values> {
        match expr {
            Expr::Column(name) => {
                let index = names::find(self.columns, name)?;
                let read = convert::read(&self.columns[index], (self.column)(index));
                read.map_err(|error| error.context(format_args!("the column \"{}\"", self.columns[index].name)))
            }
            Expr::Literal(literal) => Values::literal(literal),
            Expr::And(terms) => all(terms.iter().map(|term| self.expr(term))),
            Expr::Or(terms) => any(terms.iter().map(|term| self.expr(term))),
            Expr::Not(value) => boolean::not(&self.expr(value)?.truths()?).map(Values::from).map_err(kernel_failed),
            Expr::Negate(value) => arithmetic::negate(self.expr(value)?),
            Expr::IsNull(value) => Ok(self.expr(value)?.nulls()?.into()),
            Expr::Is(value, truth) => Ok(self.expr(value)?.truths()?.is(*truth).into()),
            Expr::Compare(left, comparison, right) => self.compare(&self.expr(left)?, *comparison, &self.expr(right)?),
            Expr::Between { value, low, high } => {
                let value = self.expr(value)?;
                let ends = [(Comparison::GreaterOrEqual, low), (Comparison::LessOrEqual, high)];
                all(ends.into_iter().map(|(comparison, end)| self.compare(&value, comparison, &self.expr(end)?)))
            }
            Expr::In(value, list) => self.is_in(self.expr(value)?, list),
            Expr::Like(like) => self.like(like),
            Expr::Binary(left, Operator::Concat, right) => text::join(self.expr(left)?, self.expr(right)?),
            Expr::Binary(_, operator @ (Operator::Json | Operator::JsonText), _) => {
                Err(refused(format_args!("the operator {}", operator.sql())))
            }
            Expr::Binary(left, operator, right) => arithmetic::binary(self.expr(left)?, *operator, self.expr(right)?),
            Expr::Case { operand, branches, otherwise } => self.case(operand.as_deref(), branches, otherwise),
            Expr::Cast(value, to) => convert::cast(self.expr(value)?, *to),
            Expr::Extract(field, value) => times::extract(*field, &self.expr(value)?),
            Expr::Truncate(unit, value) => times::truncate(*unit, &self.expr(value)?),
            Expr::Call(function, arguments) => self.call(*function, arguments),
        }
    }

    fn each<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Values>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    fn case(&self, operand: Option<&Expr>, branches: &[(Expr, Expr)], otherwise: &Expr) -> Result<Values> {
        let operand = operand.map(|operand| self.expr(operand)).transpose()?;
        let mut results = unified(self.each(branches.iter().map(|(_, then)| then).chain([otherwise]))?)?;
        let otherwise = results.remove(branches.len());
        branches.iter().zip(results).try_rfold(otherwise, |later, ((when, _), then)| {
            let when = self.expr(when)?;
            match &operand {
                Some(operand) => choose(self.compare(operand, Comparison::Equal, &when)?, then, later),
                None => choose(when, then, later),
            }
        })
    }

    fn call(&self, Function(name): Function, exprs: &[Expr]) -> Result<Values> {
        let mut arguments = self.each(exprs)?;
        match (name, exprs) {
            ("coalesce" | "greatest" | "least", _) => {
                let mut arguments = unified(arguments)?;
                let first = arguments.remove(0);
                arguments.into_iter().try_fold(first, |best, next| {
                    let comparison = if name == "least" { Comparison::Less } else { Comparison::Greater };
                    let better = (name != "coalesce").then(|| self.compare(&next, comparison, &best));
                    choose(any([Ok(best.nulls()?.into())].into_iter().chain(better))?, next, best)
                })
            }
            ("nullif", _) => {
                let equal = self.compare(&arguments[0], Comparison::Equal, &arguments[1])?;
                let kind = arguments[0].kind.as_left_operand(&arguments[1].kind)?;
                let [value, equal] = aligned([arguments.remove(0).to(&kind)?, equal])?;
                Ok(Values { array: nullif(&value.array, &equal.truths()?).map_err(kernel_failed)?, kind })
            }
            ("round", [_, Expr::Literal(Literal::Number(places))]) => arithmetic::round_to(arguments.remove(0), places),
            ("round", [_, _]) => Err(refused("round() to a number of places that is not a literal")),
            ("abs" | "ceil" | "floor" | "round", _) => arithmetic::call(name, arguments.remove(0)),
            ("lower" | "upper", _) => Ok(self.recased(&arguments.remove(0).into_text()?, name == "upper")),
            _ => text::call(name, arguments),
        }
    }
}

fn all(terms: impl Iterator<Item = Result<Values>>) -> Result<Values> {
    connect(terms, true, boolean::and_kleene)
}

fn any(terms: impl Iterator<Item = Result<Values>>) -> Result<Values> {
    connect(terms, false, boolean::or_kleene)
}

fn connect(
    mut terms: impl Iterator<Item = Result<Values>>,
    neutral: bool,
    kernel: fn(&BooleanArray, &BooleanArray) -> Result<BooleanArray, ArrowError>,
) -> Result<Values> {
    terms.try_fold(BooleanArray::from(vec![neutral]).into(), |so_far, term| {
        let [so_far, term] = aligned([so_far, term?])?;
        kernel(&so_far.truths()?, &term.truths()?).map(Values::from).map_err(kernel_failed)
    })
}

/// `then` and `otherwise` are of one kind.
fn choose(condition: Values, then: Values, otherwise: Values) -> Result<Values> {
    let [condition, then, otherwise] = aligned([condition, then, otherwise])?;
    let [then, otherwise] = if matches!(then.kind, Kind::Numeric(_)) {
        numeric::at_one_scale([then, otherwise])?
    } else {
        [then, otherwise]
    };
    let array = zip(&condition.truths()?.is(true), &then.array, &otherwise.array).map_err(kernel_failed)?;
    Ok(Values { kind: then.kind, array })
}
