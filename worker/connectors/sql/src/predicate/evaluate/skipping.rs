//! Rules out a set of rows by its columns' bounds.

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use lakeferry_common::source::SourceColumn;

use super::Evaluator;
use super::compare::by_key;
use super::kind::Kind;
use crate::predicate::expr::{CastType, Comparison, Expr};
use crate::predicate::names;

pub(in crate::predicate) struct Skipping<'a> {
    pub columns: &'a [SourceColumn],
    pub bounds: &'a dyn Fn(usize) -> Option<(ArrayRef, ArrayRef)>,
}

impl Skipping<'_> {
    /// False only if no row gives `expr` that truth. NULL is neither.
    pub fn may_be(&self, expr: &Expr, truth: bool) -> bool {
        let compared = |left, comparison, right| self.may_compare(left, comparison, right, truth);
        match expr {
            Expr::And(terms) | Expr::Or(terms) => {
                let mut terms = terms.iter().map(|term| self.may_be(term, truth));
                if matches!(expr, Expr::And(_)) == truth { terms.all(|may| may) } else { terms.any(|may| may) }
            }
            Expr::Not(value) => self.may_be(value, !truth),
            Expr::Is(value, wanted) if truth => self.may_be(value, *wanted),
            Expr::Compare(left, comparison, right) => compared(left, *comparison, right),
            Expr::Between { value, low, high } => {
                let (low, high) =
                    (compared(low, Comparison::LessOrEqual, value), compared(value, Comparison::LessOrEqual, high));
                if truth { low && high } else { low || high }
            }
            Expr::In(value, list) if truth => list.iter().any(|item| compared(value, Comparison::Equal, item)),
            _ => true,
        }
    }

    fn may_compare(&self, left: &Expr, comparison: Comparison, right: &Expr, truth: bool) -> bool {
        let (value, constant, is_swapped) = if left.is_constant() { (right, left, true) } else { (left, right, false) };
        let Some(Reach { below, onto, above }) = self.reach(value, constant) else { return true };
        let (less, greater) = if is_swapped { (above, below) } else { (below, above) };
        let (may_hold, may_fail) = match comparison {
            Comparison::Equal => (onto, less || greater),
            Comparison::NotEqual => (less || greater, onto),
            Comparison::Less => (less, onto || greater),
            Comparison::LessOrEqual => (less || onto, greater),
            Comparison::Greater => (greater, less || onto),
            Comparison::GreaterOrEqual => (greater || onto, less),
            Comparison::Distinct => (true, onto),
        };
        if truth { may_hold } else { may_fail }
    }

    /// `None` if that is unknown.
    fn reach(&self, value: &Expr, constant: &Expr) -> Option<Reach> {
        let index = self.rising_in(value).filter(|_| constant.is_constant())?;
        let (min, max) = (self.bounds)(index)?;
        let ends = concat(&[&min, &max]).ok()?;
        // Text bounds say nothing about numbers or times that are stored as text.
        let is_text = Kind::of_array(ends.data_type()) == Kind::Text;
        if is_text && !(matches!(value, Expr::Column(_)) && self.sorts_as_text(index)) {
            return None;
        }
        let column = |_| ends.clone();
        let evaluator = Evaluator::new(self.columns, &column);
        let (ends, constant) = (evaluator.expr(value).ok()?, evaluator.expr(constant).ok()?);
        // Some writers leave NaN out of their bounds.
        let kind = ends.kind.operand(&constant.kind).ok().filter(|kind| !kind.is_float())?;
        let keys = evaluator.keys(vec![ends.to(&kind).ok()?, constant.to(&kind).ok()?]).ok()?;
        let is = |comparison| by_key(&keys[0], comparison, &keys[1]).ok().filter(|ends| ends.null_count() == 0);
        let (less, greater) = (is(Comparison::Less)?, is(Comparison::Greater)?);
        Some(Reach { below: less.value(0), onto: !greater.value(0) && !less.value(1), above: greater.value(1) })
    }

    fn sorts_as_text(&self, index: usize) -> bool {
        matches!(Kind::of_column(&self.columns[index]), Kind::Text | Kind::Label | Kind::Uuid)
    }

    /// The column, if `expr` rests on that alone and never falls as it rises.
    fn rising_in(&self, expr: &Expr) -> Option<usize> {
        match expr {
            Expr::Column(name) => names::find(self.columns, name).ok(),
            Expr::Cast(value, CastType::Time(_)) | Expr::Truncate(_, value) => self.rising_in(value),
            _ => None,
        }
    }
}

/// Where values within the bounds can lie, as seen from a constant.
struct Reach {
    below: bool,
    onto: bool,
    above: bool,
}
