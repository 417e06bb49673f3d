//! Input as people really give it, and text from others.

use super::{alice_and_bob, assert_error, script};
use crate::harness::{Console, Server};

#[test]
fn untidy_input_gives_the_same_result_as_clean_input() {
    let broker = Server::broker(&[]);
    for (id, input) in [
        ("a", "create a World News\npublish a hi\nshow a\n"),
        ("b", "CREATE b World News\nPublish b hi\nsHoW ALL\n"),
        (
            "c",
            "  create \t c   World \t News \n\tpublish\tc\t hi\t\n show  c \n",
        ),
        (
            "d",
            "\n# set up\ncreate d World News\n  \n  # delete d\npublish d hi\nshow d\n\n",
        ),
        (
            "e",
            "\u{feff}create e World News\r\n\r\npublish e hi\r\nshow e\r\n",
        ),
        ("f", "create f World News\npublish f hi\nshow f"),
    ] {
        let row = format!("{id} World News 0");
        assert_eq!(
            script("publisher", &broker, &[], input)[1..],
            ["success", "success", &row]
        );
    }
}

#[test]
fn a_bad_line_gets_one_error_and_the_console_goes_on() {
    let broker = Server::broker(&["--max-message", "1MiB"]);
    let endless = "x".repeat(3 << 20);
    let input = [
        b"create caf\xe9 X\npubish t1 hi\ndelete\n",
        endless.as_bytes(),
        b"\nshow\n",
    ]
    .concat();
    let lines = script("publisher", &broker, &[], input);
    let causes = [
        "not UTF-8",
        "did you mean publish?",
        "usage: delete ID",
        "longer than",
    ];
    for (line, cause) in lines[1..].iter().zip(causes) {
        assert_error(line, cause);
    }
    assert_eq!(lines[5..], ["success no topics"]);
}

#[test]
fn quit_and_exit_end_the_console_while_its_input_is_open() {
    let broker = Server::broker(&[]);
    for word in ["quit", "EXIT"] {
        let mut bob = Console::subscriber("bob", &broker);
        bob.send(&format!("list\n{word}\nlist"));
        assert_eq!(bob.wait().code(), Some(0));
        assert_eq!(bob.stdout.all()[1..], ["success no topics"]);
    }
}

#[test]
fn text_from_others_is_printed_escaped() {
    let (network, _alice, mut bob) = alice_and_bob();
    let mut mallory = network[1].client("mal\u{202e}lory");
    mallory.create("t0", "turn\u{202e}").unwrap();
    assert_eq!(
        [bob.ask("list"), bob.line()],
        [r"t0 turn\u{202e} mal\u{202e}lory", "t1 World News alice"]
    );
    assert_eq!(bob.ask("sub t0"), "success");
    mallory.publish("t0", b"\x1b[2J\0\xff\nsuccess").unwrap();
    assert_eq!(
        bob.stamped(),
        r"t0:turn\u{202e}: \x1b[2J\x00\xff\x0asuccess (from mal\u{202e}lory)"
    );
    assert_error(&bob.ask("\x1b[2J"), r"\x1b[2J");
}

#[test]
fn a_script_with_carriage_returns_for_line_ends_is_refused_rather_than_misread() {
    let broker = Server::broker(&[]);
    for input in [
        "# news\rshow\r",
        "create t1 News\rshow\r",
        "publish t1 one\rpublish t1 two\r",
    ] {
        assert_error(&script("publisher", &broker, &[], input)[1], "LF or CRLF");
    }
}
