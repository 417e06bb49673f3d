//! `trefoil topics` and `trefoil groups`.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Finished, Process, Server, binary, eventually, free_port, local, run};

struct Tool(Server);

impl Tool {
    fn start(&self, line: &str) -> Process {
        let line = format!("{line} --broker {}", self.0.address());
        Process::start("trefoil", &line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    fn lines(&self, line: &str) -> Vec<String> {
        let Finished {
            code,
            stdout,
            stderr,
        } = self.start(line).finish();
        assert_eq!((code, stderr), (Some(0), vec![]), "{line}");
        stdout
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.lines(&format!("{line} --json")).concat()).unwrap()
    }

    /// The last column of each line.
    #[track_caller]
    fn messages(&self, line: &str) -> Vec<String> {
        let last = |line: &String| line.rsplit('\t').next().unwrap().to_owned();
        self.lines(line).iter().map(last).collect()
    }

    #[track_caller]
    fn fails(&self, line: &str, status: i32, cause: &str) {
        let Finished {
            code,
            stdout,
            stderr,
        } = self.start(line).finish();
        assert_eq!((code, stdout), (Some(status), vec![]), "{line}");
        assert!(stderr.concat().contains(cause), "{line}: {stderr:?}");
    }
}

#[test]
fn a_write_says_that_it_waits_and_where_it_ended() {
    let mut tool = Tool(Server::broker(&[]));
    tool.lines("topics create t --partitions 1");
    assert_eq!(
        tool.lines("topics write t one"),
        ["Wrote 1 message to \"t\", at offset 0 of partition 0"]
    );
    let mut writer = tool.start("topics write t");
    writer.write("two\n");
    tool.lines("topics read t --follow --limit 2");
    tool.0.freeze();
    writer.write("three\n");
    writer.stderr.wait_for("no acknowledgement yet");
    tool.0.thaw();
    assert_eq!(
        writer.finish().stdout,
        ["Wrote 2 messages to \"t\", the last at offset 2 of partition 0"]
    );
}

#[test]
fn topics_are_created_written_read_and_deleted() {
    let tool = Tool(Server::broker(&[]));
    assert_eq!(tool.lines("topics"), ["No topics"]);
    let create = "topics create t --partitions 2 --retention 12h";
    assert_eq!(
        tool.lines(create),
        ["Created durable topic \"t\": 2 partitions, kept 12h"]
    );
    assert_eq!(tool.json(create)["created"], false);
    tool.fails("topics create t", 1, "exists");
    tool.fails("topics create u --retention soon", 2, "such as 500ms");
    assert_eq!(tool.json("topics list")[0]["retention_ms"], 12 * 3_600_000);

    let written = tool.json("topics write t --key k one two");
    assert_eq!(
        (&written["written"], &written["offset"]),
        (&json!(2), &json!(1))
    );
    let follower = tool.start("topics read t --follow --from 2");
    let mut writer = tool.start("topics write t --key k");
    writer.write(b"\x1b[2J\xff\r\n");
    assert!(follower.stdout.next_line().ends_with("\tk\t\\x1b[2J\\xff"));
    writer.write("last");
    writer.close_input();
    assert_eq!(writer.finish().code, Some(0));

    assert_eq!(tool.messages("topics read t --limit 2"), ["one", "two"]);
    assert_eq!(tool.messages("topics read t --from 3"), ["last"]);
    assert_eq!(tool.messages("topics read t --from 1h").len(), 4);
    assert_eq!(
        tool.json("topics read t --from 2 -n 1")["message"],
        json!(b"\x1b[2J\xff")
    );
    let partition = written["partition"].as_u64().unwrap() as usize;
    assert!(
        tool.lines(&format!("topics read t -p {}", 1 - partition))
            .is_empty()
    );
    tool.fails("topics read t -p 2", 1, "partition");
    assert_eq!(
        tool.json("topics describe t")["logs"][partition]["latest"],
        4
    );

    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(binary("trefoil"));
    command.args(["topics", "read", "t", "-f", "-b", &tool.0.address()]);
    let output = command
        .stdin(Stdio::null())
        .stdout(closed)
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));

    let mut writer = tool.start("topics write t");
    writer.write([&b"fits\n"[..], &vec![b'x'; (16 << 20) + 2]].concat());
    writer.close_input();
    let Finished { code, stderr, .. } = writer.finish();
    assert_eq!(code, Some(1));
    assert!(
        stderr[0].contains("wrote 1 message, and stopped at number 2"),
        "{stderr:?}"
    );

    assert_eq!(tool.lines("topics delete t"), ["Deleted topic \"t\""]);
    tool.fails("topics read t", 1, "\"t\"");
    let nowhere = run("trefoil", &["topics", "-b", &local(free_port())]);
    assert_eq!(nowhere.code, Some(1));
    assert!(nowhere.stderr[0].contains("cannot reach a broker"));
}

#[test]
fn groups_read_show_lag_and_are_reset_and_deleted() {
    let tool = Tool(Server::broker(&[]));
    tool.lines("topics create t --partitions 1");
    tool.lines("topics write t a b c d");
    assert_eq!(tool.lines("groups"), ["No groups"]);
    assert_eq!(tool.messages("groups read t g --limit 1"), ["a"]);
    assert_eq!(
        tool.lines("groups lag t"),
        [
            "GROUP  PARTITION  COMMITTED  LATEST  LAG",
            "g              0          1       4    3"
        ]
    );
    assert_eq!(tool.messages("groups read t g"), ["b", "c", "d"]);
    assert_eq!(tool.json("groups reset t g --to 2")["lag"], 2);

    let mut member = tool.start("groups read t g --follow");
    eventually("both are printed", || member.stdout.lines().len() == 2);
    assert_eq!(
        tool.json("groups describe t g")["members"][0]["partitions"],
        json!([0])
    );
    tool.fails("groups reset t g --to oldest", 1, "member");
    tool.fails("groups delete t g", 1, "member");
    assert!(member.terminate().success());
    assert_eq!(tool.json("groups list t")[0]["lag"], 0);
    tool.lines("groups delete t g");
    tool.fails("groups describe t g", 1, "\"g\"");

    tool.fails("groups create t q --max-tries 2", 2, "--queue");
    let queue = tool.json("groups create t q --queue --max-tries 2 --from 1");
    assert_eq!(
        (&queue["queue"]["max_tries"], &queue["lag"]),
        (&json!(2), &json!(3))
    );
    for message in ["b", "c"] {
        let job = tool.json("groups read t q -n 1");
        assert_eq!(
            (&job["message"], &job["tries"]),
            (&json!(message), &json!(1))
        );
    }
    assert_eq!(tool.messages("groups read t q"), ["d"]);
    tool.lines("topics write t e f g");
    tool.fails("groups read t q --prefetch 0", 2, "--prefetch");
    tool.fails("groups read t q --prefetch 2 -n 1", 2, "--limit");
    assert_eq!(
        tool.messages("groups read t q --prefetch 2"),
        ["e", "f", "g"]
    );
    assert_eq!(tool.json("groups list")[0]["lag"], 0);
}

#[test]
fn a_topic_is_altered_and_trimmed() {
    let tool = Tool(Server::broker(&[]));
    tool.lines("topics create t --partitions 1 --retention-bytes 1MiB");
    tool.lines("topics write t a b c");
    assert_eq!(
        tool.json("topics trim t --before 2")["logs"][0]["earliest"],
        2
    );
    assert_eq!(tool.messages("topics read t"), ["c"]);
    let altered = tool.lines("topics alter t --partitions 2 --compact --retention-bytes none");
    assert_eq!(
        altered[0],
        "A durable topic \"t\": 2 partitions, no age limit, compacted"
    );
    tool.fails("topics alter t --partitions 1", 1, "fewer");
    tool.fails("topics alter t", 1, "give a setting");
    tool.fails("topics trim t", 2, "--before");
}

#[test]
fn keys_are_put_got_watched_and_deleted() {
    let tool = Tool(Server::broker(&[]));
    tool.lines("topics create t --partitions 1 --compact");
    assert_eq!(
        tool.lines("kv put t a one --if-absent"),
        ["Put \"a\" at offset 0 of partition 0"]
    );
    tool.fails("kv put t a two --if-offset 5", 1, "at offset 0");
    tool.lines("kv put t a two --if-offset 0");
    let mut piped = tool.start("kv put t b");
    piped.write("two\nlines\n");
    piped.close_input();
    assert_eq!(piped.finish().code, Some(0));
    assert_eq!(tool.lines("kv get t b"), ["two", "lines"]);
    assert_eq!(tool.json("kv get t a")["offset"], 1);

    let watch = tool.start("kv watch t --json");
    watch.stdout.wait_for("lines");
    tool.lines("kv delete t a");
    watch.stdout.wait_for("\"message\":null");
    assert_eq!(watch.stdout.lines().len(), 3);
    tool.fails("kv get t a", 1, "no value");
}

#[test]
fn a_capture_is_made_read_by_key_and_ended() {
    let tool = Tool(Server::broker(&[]));
    let created = tool.lines("topics create archive --capture plant/# --capture office");
    assert!(created[0].ends_with(r#"capturing "office" and "plant/#""#));
    for source in ["plant/oven", "plant/pump"] {
        tool.lines(&format!("topics create {source}"));
        tool.lines(&format!("topics write {source} of-{source}"));
    }
    let lines = tool.lines("topics read archive --key plant/oven");
    let columns = Vec::from_iter(lines.iter().flat_map(|line| line.split('\t').skip(2)));
    assert_eq!(columns, ["plant/oven", "plant/oven", "of-plant/oven"]);
    assert_eq!(tool.lines("topics read archive --until 1h"), [""; 0]);
    tool.lines("topics alter archive --no-capture");
    tool.lines("topics write plant/oven later");
    assert_eq!(tool.lines("topics read archive").len(), 2);
    tool.fails("topics alter archive --capture archive", 1, "itself");
}
