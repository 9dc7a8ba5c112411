//! From the user's text to sqlparser's tree.

use std::sync::LazyLock;

use lakeferry_common::{Error, Result};
use regex::{Captures, Regex};
use sqlparser::ast;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::{MAX_BYTES, MAX_DEPTH, too_deep};
use crate::Dialect;

pub(super) fn parse(text: &str) -> Result<ast::Expr> {
    if text.len() > MAX_BYTES {
        return Err(Error::usage(format!("it is longer than {} KiB", MAX_BYTES >> 10)));
    }
    // The parser takes a level for an operator and another for the parentheses around it.
    let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(2 * MAX_DEPTH);
    let mut parser = parser.try_with_sql(&quote_brackets(text)).map_err(syntax_error)?;
    let expr = parser.parse_expr().map_err(syntax_error)?;
    match parser.next_token().token {
        Token::EOF => Ok(expr),
        Token::SemiColon => Err(Error::usage("it is one condition, so it takes no ';' and no second statement")),
        extra => Err(Error::usage(format!(
            "the condition ends before {extra}. Put a column's name in [brackets] and text in 'single quotes'"
        ))),
    }
}

fn syntax_error(error: ParserError) -> Error {
    match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => Error::usage(message),
    }
}

/// Turns `[name]` into `"name"`, outside literals, quoted names and comments. `]]` is a `]` in a name.
fn quote_brackets(text: &str) -> String {
    // Each form may run to the end of the text, so that one left open is scanned only once.
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"(?-u:\b)[eE]'(?:[^'\\]|\\.|'')*'?",
            r"'[^']*'?",
            r#""[^"]*"?"#,
            r"--[^\n]*",
            r"/\*.*?(?:\*/|$)",
            r"\[(?<name>(?:[^\]]|\]\])*)(?<closed>\])?",
        ];
        Regex::new(&format!("(?s){}", forms.join("|"))).expect("the pattern is valid")
    });
    let requote = |found: &Captures<'_>| match found.name("closed") {
        Some(_) => Dialect::Postgres.identifier(&found["name"].replace("]]", "]")),
        None => found[0].to_owned(),
    };
    QUOTED.replace_all(text, requote).into_owned()
}
