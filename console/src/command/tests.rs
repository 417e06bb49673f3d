//! Examples and seeded properties of the command parser.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::text::{escaped, steers_display};

const fn spec(usage: &'static str, takes: Takes) -> Spec<Takes> {
    Spec {
        verb: takes,
        usage,
        about: "",
        takes,
    }
}

pub(crate) const SPECS: &[Spec<Takes>] = &[
    spec("list", Takes::Nothing),
    spec("sub ID", Takes::Id),
    spec("show [ID]", Takes::IdOrAll),
    spec("publish ID MESSAGE", Takes::IdAndText),
];

fn read(line: &str) -> Result<Parsed<Takes>, ParseError> {
    parse(SPECS, line.as_bytes())
}

fn command(verb: Takes, id: &str, text: &str) -> Result<Parsed<Takes>, ParseError> {
    Ok(Parsed::Command(Command {
        verb,
        id: id.into(),
        text: text.into(),
    }))
}

#[test]
fn all_means_every_topic_unless_it_is_quoted() {
    assert_eq!(read("list ALL"), command(Takes::Nothing, "", ""));
    assert_eq!(read("show all"), command(Takes::IdOrAll, "", ""));
    assert_eq!(read("show \"all\""), command(Takes::IdOrAll, "all", ""));
    assert_eq!(read("sub all"), command(Takes::Id, "all", ""));
}

#[test]
fn only_a_leading_hash_starts_a_comment() {
    assert_eq!(read("  # sub t1"), Ok(Parsed::Blank));
    assert_eq!(read("sub #"), command(Takes::Id, "#", ""));
    assert_eq!(
        read("publish t1 #1 \"hit\""),
        command(Takes::IdAndText, "t1", "#1 \"hit\"")
    );
}

#[test]
fn an_id_may_be_in_any_kind_of_quotes() {
    for id in ["\"t 3\"", "'t 3'", "“t 3”", "‘t 3’"] {
        assert_eq!(
            read(&format!("publish {id} it's")),
            command(Takes::IdAndText, "t 3", "it's")
        );
    }
    assert_eq!(read("sub o'clock"), command(Takes::Id, "o'clock", ""));
}

#[test]
fn each_mistake_is_named() {
    assert_eq!(read("# news\rlist\r"), Err(ParseError::LoneCarriageReturn));
    assert_eq!(read("sub"), Err(ParseError::Missing("sub ID")));
    assert_eq!(
        read("sub a b"),
        Err(ParseError::Extra {
            extra: "b".into(),
            usage: "sub ID"
        })
    );
    assert_eq!(
        read("list x"),
        Err(ParseError::Extra {
            extra: "x".into(),
            usage: "list"
        })
    );
    assert_eq!(read("sub \"a b"), Err(ParseError::Unclosed));
    assert_eq!(read("sub \"a\"b"), Err(ParseError::AfterQuote));
    assert_eq!(read("show \"\""), Err(ParseError::EmptyId));
    assert_eq!(parse(SPECS, b"sub \xff"), Err(ParseError::NotUtf8(5)));
}

#[test]
fn an_unknown_word_suggests_the_nearest() {
    for (typed, nearest) in [
        ("lsit", Some("list")),
        ("SUBSCRIBE", Some("sub")),
        ("pub", Some("publish")),
        ("qiut", Some("quit")),
        ("create", None),
        ("get", None),
    ] {
        assert_eq!(
            read(typed),
            Err(ParseError::Unknown {
                typed: typed.into(),
                nearest
            })
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7000),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn a_printed_id_can_be_typed_back(id in r#"[al "'“\\#/é\u{a0}]{1,8}|all|\PC{1,20}"#) {
        for (word, takes) in [("sub", Takes::Id), ("show", Takes::IdOrAll)] {
            let line = format!("{word} {}", typed_id(&id, takes));
            prop_assert_eq!(read(&line), command(takes, &id, ""));
        }
    }

    #[test]
    fn untidy_input_reads_as_clean_input(
        word in "[pP][uU][bB][lL][iI][sS][hH]",
        id in "[a-zA-Z0-9/ ]{1,12}",
        text in "[!-~]([ -~]{0,30}[!-~])?",
        (lead, trail) in ("\u{feff}?[ \t]{0,3}", "[ \t]{0,3}\r?"),
        (first, second) in ("[ \t]{1,3}", "[ \t]{1,3}"),
    ) {
        let line = format!("{lead}{word}{first}{}{second}{text}{trail}", quoted(&id));
        prop_assert_eq!(read(&line), command(Takes::IdAndText, &id, &text));
    }

    #[test]
    fn any_line_is_a_whole_command_or_a_short_printable_error(
        start in "(list|sub|show|publish|quit)? ?\"?",
        rest in prop_oneof![any::<Vec<u8>>(), any::<String>().prop_map(String::into_bytes)],
    ) {
        match parse(SPECS, &[start.as_bytes(), &rest].concat()) {
            Ok(Parsed::Command(Command { verb, id, text })) => {
                prop_assert!(!id.is_empty() || matches!(verb, Takes::Nothing | Takes::IdOrAll));
                prop_assert!(text.is_empty() || verb == Takes::IdAndText);
            }
            Ok(_) => {}
            Err(error) => {
                prop_assert!(error.to_string().chars().count() < 120);
                prop_assert!(!escaped(&error).contains(steers_display));
            }
        }
    }
}

#[test]
fn fuzz_commands() {
    let samples = [
        "list all",
        "SUB a/+",
        "show \"all\"",
        r#"publish "a \"b\\" hello there"#,
    ];
    trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples, |line| {
        match parse(SPECS, line) {
            Ok(Parsed::Command(Command { verb, id, text })) => {
                let word = SPECS.iter().find(|spec| spec.verb == verb).unwrap().word();
                let again = format!("{word} {} {text}", typed_id(&id, verb));
                assert_eq!(read(&again), command(verb, &id, &text));
                true
            }
            Ok(_) => false,
            Err(error) => {
                assert!(error.to_string().chars().count() < 160);
                false
            }
        }
    });
}
