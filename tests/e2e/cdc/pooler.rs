//! A pooler in front of the server, which hands out ordinary sessions whatever is asked for.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use super::PAIR;
use super::job::Job;

fn relay(mut client: TcpStream, port: u16) -> io::Result<()> {
    let mut length = [0; 4];
    client.read_exact(&mut length)?;
    let mut startup = vec![0; u32::from_be_bytes(length) as usize - 4];
    client.read_exact(&mut startup)?;
    let startup = String::from_utf8(startup).unwrap().replace("replication\0database\0", "");
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    server.write_all(&[&(startup.len() as u32 + 4).to_be_bytes(), startup.as_bytes()].concat())?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
    }
    Ok(())
}

#[test]
fn the_error_asks_for_the_direct_endpoint_and_nothing_is_left_behind() {
    let mut job = Job::new(PAIR);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, own_port) = (job.database.port, listener.local_addr().unwrap().port());
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(relay(client, port))));
    job.source = job.source.replace(&format!(":{port}/"), &format!(":{own_port}/")) + "?sslmode=disable";
    job.try_sync(&[]).fails(1, "direct endpoint");
    assert_eq!([job.slots("count(*)"), job.database.value("SELECT count(*) FROM pg_publication")], ["0", "0"]);
}
