//! Locations, and what each kind of failure is called. The remote stores here are canned replies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use lakeferry_common::{Error, ErrorKind};
use lakeferry_storage::{Entry, Folder};
use tokio::runtime::Runtime;

const SECRET: &str = "c2VjcmV0+c2VjcmV0";

/// An endpoint that answers every request in the same way.
fn server(status: &'static str, body: String) -> String {
    server_after_resets(0, status, body)
}

fn server_after_resets(resets: usize, status: &'static str, body: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        // Closing a connection with bytes unread resets it.
        listener.incoming().flatten().take(resets).for_each(|connection| drop(connection.peek(&mut [0])));
        for mut connection in listener.incoming().flatten() {
            read_request(&connection);
            if !status.is_empty() {
                let length = body.len();
                write!(connection, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
                    .unwrap();
            }
        }
    });
    endpoint
}

fn read_request(connection: &TcpStream) {
    let mut reader = BufReader::new(connection);
    let headers = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = headers.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
    reader.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
}

fn hanging_up() -> String {
    server("", String::new())
}

fn s3(endpoint: &str) -> String {
    format!("s3://bucket/lake?endpoint={endpoint}&allow_http=true&access_key_id=user&secret_access_key={SECRET}")
}

fn failure(location: &str) -> Error {
    let runtime = Runtime::new().unwrap();
    let _context = runtime.enter();
    let error = Folder::open(location).and_then(|folder| folder.read("file")).unwrap_err();
    assert!(!error.message.contains("c2VjcmV0"), "{error}");
    error
}

#[track_caller]
fn assert_fails(location: &str, kind: ErrorKind, cause: &str) {
    let error = failure(location);
    assert!(error.kind == kind && error.message.contains(cause), "{error:?}");
}

#[test]
fn a_folder_shows_its_place_without_options() {
    let shown = |location: &str| Folder::open(location).unwrap().child("a b").to_string();
    assert_eq!(shown("/no such/x/../la#ke?/./"), "/no such/la#ke?/a b");
    assert_eq!(shown("file:///data/my%20lake"), "/data/my lake/a b");
    assert_eq!(shown(&s3("http://127.0.0.1:1")), "s3://bucket/lake/a b");
    assert_eq!(shown("gs://bucket?skip_signature=true"), "gs://bucket/a b");
    let container = "abfss://container@account.dfs.core.windows.net/lake";
    assert_eq!(shown(&format!("{container}/?account_key=a2V5")), format!("{container}/a b"));
}

#[test]
fn a_wrong_location_is_a_usage_error_that_shows_no_secret() {
    for (location, cause) in [
        (format!("s3://user:{SECRET}@bucket/lake"), "no user or password"),
        (format!("ftp://host/lake?token={SECRET}"), "ftp://"),
        (format!("s3://bucket?secret_acess_key={SECRET}"), "'secret_acess_key' is unknown"),
        (format!("s3://bucket?secret_access_key=ab&{SECRET}="), "number 2 is unknown"),
        (format!("s3://bucket?secret_access_key=ab#{SECRET}"), "%23"),
        (s3("http://127.0.0.1:1").replace("allow_http=true", ""), "AWS_ALLOW_HTTP=true"),
        (format!("az://container?account_name=a&account_key={SECRET}!"), "settings are wrong"),
        ("file://host/lake".to_owned(), "absolute path"),
        ("relative/lake".to_owned(), "absolute path"),
    ] {
        assert_fails(&location, ErrorKind::Usage, cause);
    }
}

#[test]
fn a_refusal_is_classified_and_named_without_the_rest_of_its_body() {
    for (status, code, kind, cause) in [
        ("404 Not Found", "NoSuchBucket", ErrorKind::Failed, "does not exist"),
        ("403 Forbidden", "SignatureDoesNotMatch", ErrorKind::Failed, "refused the credentials"),
        ("403 Forbidden", "AccessDenied", ErrorKind::Failed, "permission denied"),
        ("507 Insufficient Storage", "XMinioStorageFull", ErrorKind::Failed, "is full"),
        ("503 Service Unavailable", "SlowDown", ErrorKind::Passing, "HTTP 503 SlowDown Sorry"),
    ] {
        let body = format!("<Error><Code>{code}</Code><Message>Sorry</Message><Signed>c2VjcmV0</Signed></Error>");
        assert_fails(&s3(&server(status, body)), kind, cause);
    }
}

#[test]
fn a_broken_connection_may_pass_and_shows_no_signature() {
    let endpoint = hanging_up();
    let azure = format!("az://c?account_name=a&endpoint={endpoint}&allow_http=true&sas_key=sv=1%26sig={SECRET}");
    assert_fails(&azure, ErrorKind::Passing, "cannot reach");
    assert_fails(&s3(&endpoint), ErrorKind::Passing, &format!("cannot reach {endpoint}"));
}

#[test]
fn a_missing_file_is_no_error() {
    let runtime = Runtime::new().unwrap();
    let _context = runtime.enter();
    let folder = Folder::open(&s3(&server("404 Not Found", "<Code>NoSuchKey</Code>".to_owned()))).unwrap();
    assert_eq!(folder.read("file").unwrap(), None);
}

#[test]
fn a_delete_outlasts_one_reset_connection() {
    let runtime = Runtime::new().unwrap();
    let _context = runtime.enter();
    let delete = |resets| {
        let reply = "<DeleteResult><Deleted><Key>lake/file</Key></Deleted></DeleteResult>".to_owned();
        Folder::open(&s3(&server_after_resets(resets, "200 OK", reply))).unwrap().delete([Entry::named("file")])
    };
    assert_eq!(delete(1), Ok(()));
    assert_eq!(delete(usize::MAX).unwrap_err().kind, ErrorKind::Passing);
}
