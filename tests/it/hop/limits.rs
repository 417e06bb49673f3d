//! Bad input, and readers that fall behind.

use super::*;

#[test]
fn only_bad_syntax_and_excess_close_the_connection() {
    let broker = broker();
    let mut hop = Hop::named(&broker, "c");
    for (form, words) in [
        ("(dance)", "not understood(5:dance))"),
        ("atom", "not understood"),
        ("(post c)", "not understood"),
        (r#"(post amq.direct (dance) "")"#, "not understood"),
        (r#"(post factory (post a b "") "")"#, "no messages"),
        (r#"(post nobody (post a b "") "")"#, "no node is named"),
        (
            r#"(post meta (subscribe a b c c k) "")"#,
            "no node is named",
        ),
    ] {
        hop.send(form);
        hop.error(words);
    }
    hop.publish("amq.fanout", NONE, &"x".repeat((16 << 20) + 1));
    hop.error("over the limit");
    for byte in "\n ( 4:post\t1:c (01:a 1: ) 0: )\r\n".bytes() {
        hop.write([byte]);
    }
    assert_eq!(hop.form(), "(1:a1: )");

    for (bytes, words) in [
        (")", "bad syntax"),
        ("(4post", "bad syntax"),
        ("([1:a])", "display hint"),
        ("(4:post99999999999999999999999:", "over the limit"),
        (&"(".repeat(1000), "nested"),
    ] {
        let mut bad = Hop::dial(&broker);
        bad.write(format!("(4:post1:c(6:before)0:){bytes}"));
        bad.error(words);
        assert_eq!(bad.next_form(), None);
        hop.expect("(before)");
    }
}

#[test]
fn a_reader_that_misses_messages_is_told_and_closed() {
    let broker = broker();
    let mut slow = Hop::named(&broker, "slow");
    let token = slow.subscribe("amq.fanout", NONE);
    let mut sender = Hop::named(&broker, "sender");
    let padding = "x".repeat(500_000);
    for number in 0..120 {
        let head = format!("(4:post10:amq.fanout(4:post0:500003:{number:03}");
        sender.write([&head, &padding, "0:)0:)"].concat());
    }
    sender.sync();
    for number in 0.. {
        let form = slow.form();
        if form.starts_with("(5:error") {
            assert!(
                form.contains(&format!("{} messages", 120 - number)),
                "{form}"
            );
            break;
        }
        assert!(form == format!("(4:post2:in500003:{number:03}{padding}34:{token})"));
    }
    assert_eq!(slow.next_form(), None);
}
