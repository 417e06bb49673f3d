//! `trefoil backup` and `trefoil restore`. The broker makes and checks the bytes, and these move them.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use trefoil::server;
use trefoil_proto::admin::{BackupRequest, Chunk, Summary};

use crate::admin::{AdminClient, AdminOptions, Report};
use crate::output::{counted, json_line, moment, size};
use crate::progress::ProgressLine;

const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS_AHEAD: usize = 8;
/// The disk is set to work after so much, and not only at the end.
const SYNC_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// The backup's file, or - for standard output or input
    file: PathBuf,

    /// Only the topics, queues ($queue/NAME) and retained messages that match; sessions and users are then left out
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,

    #[command(flatten)]
    admin: AdminOptions,
}

impl Options {
    fn is_piped(&self) -> bool {
        self.file == Path::new("-")
    }
}

pub fn back_up(options: &Options) -> ExitCode {
    let report = options
        .admin
        .connect()
        .and_then(|asked| match options.is_piped() {
            true if io::stdout().is_terminal() => {
                bail!("a backup is no text; name a file, or pipe it")
            }
            true => download(&asked, options, |chunks| {
                chunks
                    .iter()
                    .try_for_each(|it| io::stdout().write_all(&it))
                    .and_then(|()| io::stdout().flush())
            }),
            false => save(&asked, options),
        });
    match report.map(|it| describe("Backed up", &it)) {
        Ok((text, json)) if options.is_piped() => {
            eprint!(
                "{}",
                if options.admin.json {
                    json_line(&json)
                } else {
                    text
                }
            );
            ExitCode::SUCCESS
        }
        report => options.admin.finish(report),
    }
}

/// The file is whole or as it was, and its owner's alone.
fn save(asked: &AdminClient, options: &Options) -> Result<Summary> {
    let failed = || format!("cannot write {}", options.file.display());
    let path =
        std::fs::canonicalize(&options.file).or_else(|_| std::path::absolute(&options.file))?;
    ensure!(
        !path.exists() || path.is_file(),
        "{}: it is no regular file; - writes to standard output",
        failed()
    );
    let folder = path.parent().unwrap_or(&path);
    let draft = tempfile::Builder::new()
        .prefix(".trefoil-backup")
        .tempfile_in(folder)
        .with_context(failed)?;
    let summary = download(asked, options, |chunks| {
        write_and_sync(draft.as_file(), &chunks)
    })?;
    draft.persist(&path).with_context(failed)?;
    // Not every system can sync a folder.
    drop(File::open(folder).and_then(|it| it.sync_all()));
    Ok(summary)
}

fn write_and_sync(mut file: &File, chunks: &Receiver<Bytes>) -> io::Result<()> {
    thread::scope(|scope| {
        let (due, dues) = sync_channel(1);
        let syncing = scope.spawn(move || {
            dues.iter()
                .try_for_each(|()| file.sync_data())
                .and_then(|()| file.sync_all())
        });
        let mut unsynced = 0;
        for chunk in chunks {
            file.write_all(&chunk)?;
            unsynced += chunk.len();
            if unsynced >= SYNC_BYTES && due.try_send(()).is_ok() {
                unsynced = 0;
            }
        }
        drop(due);
        syncing
            .join()
            .map_err(|_| io::Error::other("syncing has failed"))?
    })
}

/// `write` takes the bytes on a thread of its own.
fn download(
    asked: &AdminClient,
    options: &Options,
    write: impl FnOnce(Receiver<Bytes>) -> io::Result<()> + Send,
) -> Result<Summary> {
    thread::scope(|scope| {
        let (sender, receiver) = sync_channel(CHUNKS_AHEAD);
        let writing = scope.spawn(|| write(receiver));
        let request = BackupRequest {
            patterns: options.patterns.clone(),
        };
        let receiving = async move {
            let mut progress = ProgressLine::bytes("backing up");
            // The connection lasts as long as its client.
            let (_admin, mut chunks) = asked
                .call(async |mut admin| Ok(admin.backup(request).await?.map(|it| (admin, it))))
                .await?;
            while let Some(chunk) = chunks
                .message()
                .await
                .map_err(|fault| asked.failure(&fault))?
            {
                progress.advance(chunk.data.len(), chunk.expected_bytes);
                sender.send(chunk.data)?;
                if let Some(summary) = chunk.summary {
                    return Ok(summary);
                }
            }
            bail!("the broker has stopped before the end of the backup")
        };
        let summary = server::run(async {
            let interrupted = server::stop_signal()?;
            tokio::select! {
                summary = receiving => summary,
                () = interrupted => bail!("the backup was interrupted"),
            }
        });
        let written = writing.join().map_err(|_| anyhow!("writing has failed"))?;
        written.with_context(|| format!("cannot write {}", options.file.display()))?;
        summary
    })
}

pub fn restore(options: &Options) -> ExitCode {
    let summary = options
        .admin
        .connect()
        .and_then(|asked| upload(&asked, options));
    options
        .admin
        .finish(summary.map(|it| describe("Restored", &it)))
}

fn upload(asked: &AdminClient, options: &Options) -> Result<Summary> {
    let failed = || format!("cannot read {}", options.file.display());
    let (input, length): (Box<dyn Read + Send>, _) = match options.is_piped() {
        true => (Box::new(io::stdin()), 0),
        false => File::open(&options.file)
            .and_then(|it| Ok((it.metadata()?.len(), it)))
            .map(|(length, it)| (Box::new(it) as _, length))
            .with_context(failed)?,
    };
    let ((sender, receiver), patterns) = (mpsc::channel(CHUNKS_AHEAD), options.patterns.clone());
    let (failure, failures) = sync_channel(1);
    let mut progress = ProgressLine::bytes("restoring");
    // It is not waited for, since a pipe may never end.
    thread::spawn(move || {
        let sent = send(input, patterns, &sender, |bytes| {
            progress.advance(bytes, length)
        });
        drop(sent.map_err(|error| failure.send(error)));
    });
    let summary = server::run(
        asked.call(async |mut admin| admin.restore(ReceiverStream::new(receiver)).await),
    );
    failures
        .try_recv()
        .map_or(summary, |error| Err(error).with_context(failed))
}

fn send(
    mut input: impl Read,
    mut patterns: Vec<String>,
    chunks: &mpsc::Sender<Chunk>,
    mut advance: impl FnMut(usize),
) -> io::Result<()> {
    loop {
        let mut data = Vec::with_capacity(CHUNK_BYTES);
        advance(
            input
                .by_ref()
                .take(CHUNK_BYTES as u64)
                .read_to_end(&mut data)?,
        );
        let is_last = data.len() < CHUNK_BYTES;
        let chunk = Chunk {
            data: data.into(),
            is_last,
            patterns: std::mem::take(&mut patterns),
            ..Chunk::default()
        };
        if chunks.blocking_send(chunk).is_err() || is_last {
            return Ok(());
        }
    }
}

fn describe(verb: &str, summary: &Summary) -> Report {
    let Summary {
        topics,
        messages,
        bytes,
        users,
        taken_ns,
    } = *summary;
    let (topics, messages, users) = (
        counted(topics, "topic"),
        counted(messages, "message"),
        counted(users, "stored user"),
    );
    (
        format!(
            "{verb} {topics} with {messages}, and {users}, as of {}: {}.\n",
            moment(taken_ns),
            size(bytes)
        ),
        json!(summary),
    )
}
