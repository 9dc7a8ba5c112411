//! Tokens, TLS and secrets.

use std::process::Command;

use arrow_flight::flight_service_client::FlightServiceClient;
use lakeferry_proto::coordinator_client::CoordinatorClient;
use lakeferry_proto::raft_client::RaftClient;
use tonic::transport::Endpoint;
use tonic::{Code, Request};

use crate::harness::*;

#[test]
fn every_service_refuses_a_missing_or_wrong_token() {
    let cluster = Cluster::new(1, &[]);
    let worker = cluster.join(cluster.worker("worker"));
    fn with<T>(token: Option<&str>, message: T) -> Request<T> {
        let mut request = Request::new(message);
        token.map(|token| request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap()));
        request
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let channel = |address: &str| Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy();
        for token in [None, Some("wrong"), Some(&TOKEN[1..]), Some(TOKEN)] {
            let (coordinator, stager) = (channel(&cluster.addresses[0]), channel(&worker.address));
            let codes = [
                CoordinatorClient::new(coordinator.clone()).list_jobs(with(token, Default::default())).await.err(),
                RaftClient::new(coordinator).step(with(token, Default::default())).await.err(),
                FlightServiceClient::new(stager).do_put(with(token, tokio_stream::empty())).await.err(),
            ];
            let expected = (token != Some(TOKEN)).then_some(Code::Unauthenticated);
            assert_eq!(codes.map(|status| status.map(|status| status.code())), [expected; 3]);
        }
    });
    cluster.lakeferry(&["cluster", "status"]).env("LAKEFERRY_TOKEN", "wrong").run().fails(1, "Check LAKEFERRY_TOKEN");
    let stranger = cluster.worker("stranger").args(["--listen", "127.0.0.1:0"]).env("LAKEFERRY_TOKEN", "wrong");
    stranger.run().fails(1, "Check LAKEFERRY_TOKEN");
}

#[test]
fn a_listener_needs_a_token_and_off_loopback_tls_or_consent() {
    let sandbox = Sandbox::new();
    for server in [&["coordinator"][..], &["worker", "--cluster", "127.0.0.1:1"]] {
        let listen = |address| sandbox.lakeferry(server).args(["--state-dir", "dir", "--listen", address]);
        listen("127.0.0.1:0").run().fails(2, "LAKEFERRY_TOKEN");
        listen("0.0.0.0:0").env("LAKEFERRY_TOKEN", TOKEN).run().fails(2, "--insecure-plaintext");
        let mut consented = listen("0.0.0.0:0").args(["--insecure-plaintext"]).env("LAKEFERRY_TOKEN", TOKEN).spawn();
        consented.wait_for_line("listening on 0.0.0.0");
        consented.signal(Signal::Terminate);
        consented.wait().succeeds();
    }
}

#[test]
fn a_cluster_copies_over_tls() {
    let (database, keys) = (shop(), Sandbox::new());
    let mut openssl = Command::new(tool("LAKEFERRY_TEST_POSTGRES").join("openssl"));
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    Process::run(openssl.current_dir(keys.path("")).args(request.split(' ')));
    let (cert, key) = (keys.path("cert.pem").display().to_string(), keys.path("key.pem").display().to_string());
    let tls = ["--tls-cert", &cert, "--tls-key", &key, "--tls-ca", &cert];
    let cluster = Cluster::new(3, &tls);
    let worker =
        |region| cluster.worker(region).args(tls).args(["--region", region, "--listen", "127.0.0.1:0"]).spawn();
    let _workers = ["east", "west"].map(worker);

    let sync =
        cluster.sync(&database, "lake").args(["--source-region", "east", "--target-region", "west", "--tls-ca", &cert]);
    sync.run().succeeds().delta("public.big").assert_equals(&database.table("public", "big"));
    let status = cluster.lakeferry(&["cluster", "status", "--tls-ca", &cert]).run().succeeds();
    assert_eq!(status.stdout.matches("https://127.0.0.1").count(), 2);
}

#[test]
fn a_cluster_takes_no_literal_password_and_resolves_only_allowed_secrets() {
    let (database, cluster) = (shop(), Cluster::new(1, &[]));
    let file = cluster.sandbox.path("password");
    let allowed = format!("file:{}", file.display());
    let _worker = cluster.join(cluster.worker("worker").args(["--allow-secret", &allowed]));
    let sync =
        |password: &str| cluster.lakeferry(&["sync", &database.url_as("postgres", password), "lake", "--json"]).run();

    assert!(!sync(POSTGRES_PASSWORD).fails(2, "postgres:${PASSWORD}@").says(POSTGRES_PASSWORD));
    assert!(!sync("${LAKEFERRY_TOKEN}").fails(1, "--allow-secret").says(TOKEN));
    std::fs::write(&file, "an old password\n").unwrap();
    sync(&format!("${{{allowed}}}")).fails(1, "password");
    std::fs::write(&file, format!("{POSTGRES_PASSWORD}\r\n")).unwrap();
    assert_eq!(sync(&format!("${{{allowed}}}")).succeeds().delta("public.small_1").count(), 10);
}

#[test]
fn a_typed_password_reaches_no_output_state_or_table() {
    let (database, sandbox) = (shop(), Sandbox::new());
    let outcomes = [
        sandbox.sync(&database.url, "lake").args(["-v"]).run().succeeds(),
        sandbox.lakeferry(["plan", &database.url, "lake", "-v"]).run().succeeds(),
        sandbox.lakeferry(["job", "list", "--json"]).run().succeeds(),
        sandbox.lakeferry(["sync", "lake", &database.url]).run().fails(2, "cannot be a source"),
        sandbox
            .sync(&database.url, &format!("s3://key:{POSTGRES_PASSWORD}@bucket"))
            .run()
            .fails(2, "takes no password"),
        sandbox
            .sync(&database.url_as("postgres", &format!("12?{POSTGRES_PASSWORD}")), "lake")
            .args(["-v"])
            .run()
            .fails(1, ""),
        sandbox.lakeferry(["sync", "a", "b", &database.url]).run().fails(2, "unexpected argument"),
        sandbox.sync(&database.url.replace("postgres://", "postgress://"), "lake").run().fails(2, "cannot be a source"),
        sandbox.sync(&format!("{}?sslmod=x", database.url), "lake").run().fails(2, "sslmod"),
    ];
    assert!(outcomes[0].says("SELECT"), "-v logs the SQL");
    assert!(outcomes.iter().all(|outcome| !outcome.says(POSTGRES_PASSWORD)));
    assert_eq!(files_holding(&sandbox.path(""), POSTGRES_PASSWORD), [] as [std::path::PathBuf; 0]);
}
