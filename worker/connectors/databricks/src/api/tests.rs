use std::time::Duration;

use lakeferry_common::ErrorKind;
use lakeferry_common::testing::seeded;
use proptest::prelude::*;
use serde_json::json;

use super::backoff::{Backoff, Setback};
use super::http::Answer;
use super::{Fault, refusal};
use crate::location::Host;

fn failed(code: &str, message: &str) -> Fault {
    let status = json!({"state": "FAILED", "error": {"error_code": code, "message": message}});
    Fault::of_statement(serde_json::from_value(status).unwrap())
}

#[test]
fn a_failed_statement_is_classed() {
    let syntax = failed("BAD_REQUEST", "\n[PARSE_SYNTAX_ERROR] Near 'x'. SQLSTATE: 42601\n== SQL ==\nhunter2");
    assert!(syntax.is("PARSE_") && syntax.error.kind == ErrorKind::Failed && !syntax.may_have_run);
    assert_eq!(syntax.error.message, "Databricks says: [PARSE_SYNTAX_ERROR] Near 'x'. SQLSTATE: 42601");

    let conflict = failed("BAD_REQUEST", "[DELTA_CONCURRENT_APPEND.WITHOUT_HINT] Again. SQLSTATE: 2D521");
    assert!(conflict.is_conflict() && conflict.error.kind == ErrorKind::Passing && !conflict.may_have_run);

    let crash = failed("INTERNAL_ERROR", "");
    assert!(crash.error.kind == ErrorKind::Passing && crash.may_have_run);
}

#[test]
fn keys_links_and_values_stay_out_of_messages() {
    let text =
        "[CAST_INVALID_INPUT] The value 'it's hunter2' of the type STRING, https://s/f?sig=hunter2 SQLSTATE: 22018";
    let fault = failed("BAD_REQUEST", text).in_statement(r"COPY (CREDENTIAL (AWS_SECRET_KEY = 'a\'hunter2')) x");
    assert!(!fault.error.message.contains("hunter2") && fault.error.message.ends_with("'***')) x"), "{fault}");
}

#[test]
fn pauses_honour_the_server_and_come_to_an_end() {
    let (asked, mut backoff) = (Duration::from_secs(25), Backoff::new(Duration::from_secs(60)));
    assert_eq!([(); 3].map(|()| backoff.after(Setback::Busy(Some(asked)))), [Some(asked), Some(asked), None]);
    let mut backoff = Backoff::new(Duration::MAX);
    assert_eq!(std::iter::from_fn(|| backoff.after(Setback::Failure)).count(), 4);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_refusal_is_one_line_without_the_token(status in 300..600u16, text in "(?s).{0,30}", form in 0..3usize) {
        let text = format!("{text} hunter2");
        let forms = [json!({"error_code": 403, "message": text}), json!({"error_description": text}), json!(text)];
        let answer = Answer { status, headers: Default::default(), body: forms[form].to_string().into() };
        let error = refusal::explain(&refusal::hide("hunter2", answer), &Host::new("h", true).unwrap());
        prop_assert!(!error.message.contains("hunter2") && !error.message.contains('\n'));
    }
}
