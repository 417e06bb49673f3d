//! `trefoil cert`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{Site, fails, succeeds};
use crate::harness::{Finished, run};

fn cert(site: &Site, hosts: &[&str]) -> Finished {
    run(
        "trefoil",
        &[&["cert", "--out", &site.file("")], hosts].concat(),
    )
}

fn read(site: &Site, name: &str) -> String {
    fs::read_to_string(site.file(name)).unwrap()
}

#[test]
fn a_later_run_keeps_the_authority_and_the_secret() {
    let site = Site::new();
    let lasting = || ["ca.pem", "ca.key", "cluster.secret"].map(|name| read(&site, name));
    let (before, key) = (lasting(), read(&site, "localhost.key"));
    let said = succeeds(cert(&site, &["localhost", "plant-a,192.0.2.7"]));
    assert!(
        said.contains("for plant-a, 192.0.2.7, localhost, 127.0.0.1, ::1,"),
        "{said}"
    );
    assert_eq!(lasting(), before);
    assert_ne!(read(&site, "localhost.key"), key);
    assert!(read(&site, "plant-a.pem").ends_with(&before[0]));
    for name in ["ca.key", "plant-a.key", "localhost.key", "cluster.secret"] {
        let mode = fs::metadata(site.file(name)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }
}

#[test]
fn a_host_cannot_name_another_file() {
    let site = Site::new();
    let inside = site.file("x");
    for host in [
        "../x", &inside, "..", "", "a b", "a:7000", "a,../b", "ca", "CA.",
    ] {
        fails(cert(&site, &["fine", host]), 2, "invalid value");
    }
    fails(cert(&site, &["a", "a,b"]), 1, "given twice");
    assert_eq!(fs::read_dir(site.file("")).unwrap().count(), 5);
}

#[test]
fn half_an_authority_is_neither_used_nor_replaced() {
    let (site, other) = (Site::new(), Site::new());
    let before = read(&site, "ca.pem");
    fs::copy(other.file("ca.key"), site.file("ca.key")).unwrap();
    fails(cert(&site, &["a"]), 1, "cannot sign with");
    fs::remove_file(site.file("ca.key")).unwrap();
    fails(cert(&site, &["a"]), 1, "never replaced");
    assert_eq!(read(&site, "ca.pem"), before);
    assert!(!fs::exists(site.file("a.key")).unwrap());
}
