//! The dialogue: read a command, run it, print its answer.

use trefoil_client::Topic;

use crate::command::{self, Command, Parsed, Spec};
use crate::input::Input;
use crate::lines::Line;
use crate::output::{LastColumn, OutputRecord};
use crate::session::Console;
use crate::stop::Stop;
use crate::terminal::Typed;

/// What a line may hold besides a message: the command word, an id and blanks.
const COMMAND_BYTES: usize = 4096;

/// The commands of one console.
pub trait Commands {
    /// Tells the commands apart.
    type Verb: Copy + 'static;

    /// The commands, in the order of the opening line and of `help`.
    const SPECS: &'static [Spec<Self::Verb>];

    /// Runs a command. To have its reply printed ahead of the events that follow from it, it must
    /// return as soon as the broker has answered.
    fn run(
        &mut self,
        command: Command<Self::Verb>,
    ) -> impl Future<Output = Result<CommandSuccess, CommandFailure>>;

    /// The topics whose ids Tab offers after a command word.
    fn candidates(
        &self,
        verb: Self::Verb,
    ) -> impl Future<Output = trefoil_client::Result<Vec<Topic>>>;
}

/// The answer to a command that worked.
#[derive(Debug)]
pub enum CommandSuccess {
    /// `success`.
    Success,
    /// `success`, and then the notices that the broker sends after its reply.
    SuccessThenNotices,
    /// `success` and the id that the broker chose.
    NewId(String),
    /// A row for each topic.
    Rows(Vec<Topic>, LastColumn),
}

/// Why a command did not work, in a sentence.
#[derive(Debug)]
pub struct CommandFailure(pub String);

impl From<trefoil_client::Error> for CommandFailure {
    fn from(error: trefoil_client::Error) -> Self {
        Self(error.to_string())
    }
}

impl Console {
    /// Holds the dialogue until `quit` or the end of input.
    pub async fn converse<C: Commands>(&mut self, mut commands: C) -> Result<(), Stop> {
        let words: Vec<_> = C::SPECS.iter().map(Spec::word).collect();
        self.output.opening(&words);
        let limit = self.client().max_data_bytes().saturating_add(COMMAND_BYTES);
        let mut input = Input::open(C::SPECS, self.output.screen(), limit).map_err(Stop::input)?;
        loop {
            self.output.prepare_prompt().await?;
            let typed = self.while_printing(input.next()).await?;
            match typed.map_err(Stop::input)? {
                Typed::Line(Line::Whole(line)) => match command::parse(C::SPECS, &line) {
                    Ok(Parsed::Blank) => {}
                    Ok(Parsed::Help) => self.help(C::SPECS),
                    Ok(Parsed::Quit) => return Ok(()),
                    Ok(Parsed::Command(command)) => self.answer(commands.run(command)).await?,
                    Err(error) => self.error(error),
                },
                Typed::Line(Line::TooLong) => {
                    self.error(format!("the line is longer than {limit} bytes"))
                }
                Typed::NotUtf8 => self.error("the line is not UTF-8; set the terminal to UTF-8"),
                Typed::WantsIds(request) => {
                    if let Some(spec) = command::find(C::SPECS, request.word) {
                        let topics = self.while_printing(commands.candidates(spec.verb)).await?;
                        let ids = topics.into_iter().flatten().map(|topic| topic.id);
                        let _ = request.reply.try_send(ids.collect());
                    }
                }
                Typed::End => return Ok(()),
            }
        }
    }

    async fn answer(
        &mut self,
        command: impl Future<Output = Result<CommandSuccess, CommandFailure>>,
    ) -> Result<(), Stop> {
        match self.while_printing(command).await? {
            Ok(CommandSuccess::Success) => self.output.push(OutputRecord::Success { id: None }),
            Ok(CommandSuccess::NewId(id)) => {
                self.output.push(OutputRecord::Success { id: Some(&id) })
            }
            Ok(CommandSuccess::SuccessThenNotices) => {
                self.output.push(OutputRecord::Success { id: None });
                // Whatever the broker sent with its reply is here once it has answered again.
                let client = self.client();
                let _ = self.while_printing(client.ping()).await?;
                self.print_ready().await?;
            }
            Ok(CommandSuccess::Rows(topics, _)) if topics.is_empty() => {
                self.output.push(OutputRecord::NoTopics)
            }
            Ok(CommandSuccess::Rows(mut topics, last)) => {
                topics.sort_unstable_by(|a, b| a.id.cmp(&b.id));
                for topic in &topics {
                    self.output.push(OutputRecord::Row(topic, last));
                }
            }
            Err(CommandFailure(cause)) => self.error(cause),
        }
        Ok(())
    }

    fn help<V>(&mut self, specs: &[Spec<V>]) {
        let own = specs.iter().map(|spec| (spec.usage, spec.about));
        let common = [
            ("help", "List the commands"),
            ("quit", "Leave; exit and Ctrl-D do the same"),
        ];
        self.output
            .push(OutputRecord::Help(&own.chain(common).collect::<Vec<_>>()));
    }
}
