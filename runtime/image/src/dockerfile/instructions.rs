//! What each instruction does to the stage that is being planned.

use std::rc::Rc;
use std::time::Duration;

use super::chmod::Chmod;
use super::context::{self, Context};
use super::copy::{Copy, Source};
use super::mount::{Contents, Mount, Options};
use super::plan::{Planner, Variables, declarations};
use super::syntax::{self, Command, Flags, Instruction, Line, Verb};
use super::{files, support, words};
use crate::host::Purpose;
use crate::jail::SCRIPT;
use crate::recipe::values::{Text, UserName, VariableName};
use crate::stage::Stage;
use crate::startup::{Health, Timing};
use crate::steps::{Action, Run, RunInstruction};
use crate::tarball::{Inode, Kind};
use crate::tree::clean;
use crate::{ImageError, limits};

pub struct Draft<'a, 'b> {
    pub planner: &'a mut Planner<'b>,
    pub stage: Stage,
    pub args: Variables,
    /// `ENTRYPOINT` drops a `CMD` that the stage has only inherited.
    pub has_own_cmd: bool,
}

/// A problem with the instruction itself, or an error that has its own place already.
enum Problem {
    Here(String),
    Elsewhere(ImageError),
}

impl From<String> for Problem {
    fn from(problem: String) -> Self {
        Self::Here(problem)
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::Here(error.to_string())
    }
}

impl From<ImageError> for Problem {
    fn from(error: ImageError) -> Self {
        Self::Elsewhere(error)
    }
}

impl Draft<'_, '_> {
    pub fn follow(&mut self, instruction: &Instruction) -> Result<(), ImageError> {
        self.apply(instruction).map_err(|problem| match problem {
            Problem::Here(problem) => instruction.line.refuse(problem),
            Problem::Elsewhere(error) => error,
        })
    }

    fn apply(&mut self, Instruction { line, flags, verb }: &Instruction) -> Result<(), Problem> {
        match verb {
            Verb::Arg(text) => self.declare(text)?,
            Verb::Env(text) => self.set_variables(text)?,
            Verb::Run(command) => self.run(line, flags, command, None)?,
            Verb::Script(text) => {
                self.run(line, flags, &Command::Shell(SCRIPT.into()), Some(text))?
            }
            Verb::Copy { is_add, sources, destination } => {
                self.copy(line, flags, *is_add, sources, destination)?;
            }
            Verb::Cmd(command) => {
                self.stage.startup.cmd = self.argv(command)?;
                self.has_own_cmd = true;
            }
            Verb::Entrypoint(command) => {
                self.stage.startup.entrypoint = self.argv(command)?;
                if !self.has_own_cmd {
                    self.stage.startup.cmd.clear();
                }
            }
            Verb::Healthcheck(None) => self.stage.startup.health = None,
            Verb::Healthcheck(Some(command)) => {
                self.stage.startup.health = Some(Health::new(self.argv(command)?, timing(flags)?));
            }
            Verb::Shell(argv) => self.stage.shell.clone_from(argv),
            Verb::User(user) => {
                let user = Some(self.word(user)?).filter(|user| !user.is_empty());
                let user = user.map(|user| UserName::try_from(Text(user))).transpose()?;
                self.stage.settings.user = user.map(|user| user.0);
            }
            Verb::Workdir(path) => {
                let path = self.absolute(&self.word(path)?);
                self.make_folder(line, path.clone(), self.stage.settings.user.clone());
                self.stage.settings.workdir = Some(path);
            }
            Verb::Volume(paths) => {
                for path in paths {
                    self.make_folder(line, tidy(&self.word(path)?), None);
                }
            }
            Verb::From { .. } | Verb::Onbuild => {
                unreachable!("a stage that has one is not planned")
            }
        }
        Ok(())
    }

    /// A variable of `ENV` hides an `ARG` of the same name.
    fn variable(&self, name: &str) -> Option<&str> {
        self.stage.settings.env.get(name).or(self.args.get(name)).map(String::as_str)
    }

    fn word(&self, text: &str) -> Result<String, String> {
        passable(words::expand(text, self.planner.file.escape, &|name| self.variable(name))?)
    }

    fn flag(&self, flags: &Flags, wanted: &str) -> Result<Option<String>, String> {
        let found = flags.iter().rfind(|(name, _)| name == wanted);
        Ok(found.map(|(_, value)| self.word(value)).transpose()?.filter(|value| !value.is_empty()))
    }

    fn absolute(&self, path: &str) -> String {
        let workdir = self.stage.settings.workdir.as_deref().filter(|_| !path.starts_with('/'));
        tidy(&format!("{}/{path}", workdir.unwrap_or_default()))
    }

    fn argv(&self, command: &Command) -> Result<Vec<String>, String> {
        let argv = match command {
            Command::Exec(argv) => argv.clone(),
            Command::Shell(line) => self.stage.shell.iter().chain([line]).cloned().collect(),
        };
        argv.into_iter().map(passable).collect()
    }

    fn context(&self) -> Result<Rc<Context>, String> {
        let none = "the Dockerfile came as text, without a context; build it from its folder";
        self.planner.context.clone().ok_or_else(|| none.into())
    }

    fn declare(&mut self, text: &str) -> Result<(), String> {
        for (name, default) in declarations(text, self.planner.file) {
            let name = VariableName::try_from(name)?.0;
            let value = match (self.planner.given.get(&name), default) {
                (Some(given), _) => Some(given.clone()),
                (None, Some(default)) => Some(self.word(&default)?),
                (None, None) => self.planner.globals.get(&name).cloned(),
            };
            self.args.extend(value.map(|value| (name, value)));
        }
        Ok(())
    }

    /// Each value is expanded with the variables as they were before the instruction.
    fn set_variables(&mut self, text: &str) -> Result<(), String> {
        let words = words::split(text, self.planner.file.escape);
        let pairs = match words.first().is_some_and(|first| first.contains('=')) {
            true => words.iter().map(|word| word.split_once('=')).collect(),
            false => {
                text.split_once(char::is_whitespace).map(|(name, rest)| vec![(name, rest.trim())])
            }
        };
        let pairs: Vec<_> =
            pairs.ok_or("write each variable as NAME=VALUE, with quotes around spaces")?;
        let expand =
            |(name, value)| Ok((VariableName::try_from(self.word(name)?)?.0, self.word(value)?));
        let pairs = pairs.into_iter().map(expand).collect::<Result<Vec<_>, String>>()?;
        self.stage.settings.env.extend(pairs);
        Ok(())
    }

    fn make_folder(&mut self, line: &Line, destination: String, owner: Option<String>) {
        let (line, sources) = (line.clone(), Vec::new());
        let copy = Copy { line, sources, destination, is_folder: true, owner, mode: None };
        self.stage.push(Action::Copy(copy), None);
    }

    fn copy(
        &mut self,
        line: &Line,
        flags: &Flags,
        is_add: bool,
        named: &[syntax::Source],
        destination: &str,
    ) -> Result<(), Problem> {
        let from =
            self.flag(flags, "from")?.map(|name| self.planner.source(&name, line)).transpose()?;
        let mut sources = Vec::new();
        for source in named {
            match (source, &from) {
                (syntax::Source::Document { name, text, expands }, _) => {
                    let text = match expands {
                        true => words::expand_document(text, &|name| self.variable(name))?,
                        false => text.clone(),
                    };
                    sources.push(Source::Text { name: name.clone(), text });
                }
                (syntax::Source::Path(pattern), Some(stage)) => {
                    sources
                        .push(Source::Stage { stage: stage.clone(), pattern: self.word(pattern)? });
                }
                (syntax::Source::Path(pattern), None) => {
                    let (pattern, context) = (self.word(pattern)?, self.context()?);
                    is_add.then(|| support::check_local(&pattern)).transpose()?;
                    for selection in files::select(&*context, &pattern, context::NAME)? {
                        sources.push(Source::local(&context, selection, is_add)?);
                    }
                }
            }
        }
        let destination = self.word(destination)?;
        let copy = Copy {
            line: line.clone(),
            sources,
            is_folder: matches!(destination.rsplit('/').next(), Some("" | "." | "..")),
            destination: self.absolute(&destination),
            owner: self.flag(flags, "chown")?,
            mode: self.flag(flags, "chmod")?.map(|mode| Chmod::parse(&mode)).transpose()?,
        };
        self.stage.push(Action::Copy(copy), None);
        Ok(())
    }

    fn run(
        &mut self,
        line: &Line,
        flags: &Flags,
        command: &Command,
        script: Option<&String>,
    ) -> Result<(), Problem> {
        let is_cut_off = match self.flag(flags, "network")?.as_deref() {
            None | Some("default") => false,
            Some("none") => true,
            Some(other) => {
                return Err(format!("--network={other} is not supported; none is").into());
            }
        };
        let mut mounts = Vec::new();
        for (_, options) in flags.iter().filter(|(name, _)| name == "mount") {
            if mounts.len() == limits::MOUNTS {
                return Err(format!("the limit is {} mounts", limits::MOUNTS).into());
            }
            mounts.push(self.mount(line, Options::parse(&self.word(options)?)?)?);
        }
        mounts.sort_by(|a, b| a.target.cmp(&b.target));

        let title = match (script, command) {
            (Some(text), _) | (None, Command::Shell(text)) => text.clone(),
            (None, Command::Exec(argv)) => argv.join(" "),
        };
        let (settings, build) = (&self.stage.settings, &self.planner.recipe.keys.build);
        let env = self.planner.proxies().chain(&self.args).chain(&settings.env);
        let (user, script) = (settings.user.clone(), script.cloned());
        let run = Run {
            title: format!("RUN {title}"),
            purpose: Purpose::Command,
            argv: self.argv(command)?,
            env: env.map(|(name, value)| (name.clone(), value.clone())).collect(),
            cwd: self.absolute("."),
            lent: Vec::new(),
            is_online: build.network && !is_cut_off,
            timeout: Duration::from_secs(build.timeout_secs.0.into()),
            instruction: Some(RunInstruction {
                line: line.clone(),
                user,
                mounts,
                script,
                is_cut_off,
            }),
        };
        self.stage.push(Action::Run(run), None);
        Ok(())
    }

    fn mount(&mut self, line: &Line, options: Options) -> Result<Mount, Problem> {
        let Options { kind, target, source, from, id, is_read_only, mode, uid, gid } = options;
        let (target, source) = (self.absolute(&target), tidy(&source));
        if target == "/" {
            return Err(Problem::Here("a mount's target cannot be /".into()));
        }
        let contents = match (kind.as_str(), from) {
            ("cache", _) => Contents::Cache {
                id: id.unwrap_or(target.clone()),
                scope: self.planner.bases.cache.scope.clone(),
                empty: Inode { uid, gid, ..Inode::new(Kind::Folder, mode.unwrap_or(0o755)) },
            },
            ("tmpfs", _) => Contents::Temporary,
            (_, Some(from)) => {
                let stage = self.planner.source(&from, line)?;
                Contents::Bind(Source::Stage { stage, pattern: source })
            }
            (_, None) => {
                let context = self.context()?;
                let missing = || format!("{} is not in {}", &source[1..], context::NAME);
                let selection = files::take(&*context, source.as_ref())?.ok_or_else(missing)?;
                Contents::Bind(Source::local(&context, selection, false)?)
            }
        };
        Ok(Mount { target, is_read_only: is_read_only.unwrap_or(kind == "bind"), contents })
    }
}

/// The absolute path that has the same names, with no `.` or `..` among them.
fn tidy(path: &str) -> String {
    format!("/{}", String::from_utf8_lossy(&clean(path.as_bytes()).join(&b'/')))
}

fn passable(text: String) -> Result<String, String> {
    Ok(Text::try_from(text)?.0)
}

fn timing(flags: &Flags) -> Result<Timing, String> {
    let mut timing = Timing::default();
    for (name, value) in flags {
        let invalid = || format!("{value:?} is not a value for --{name}");
        let duration = || humantime::parse_duration(value).map_err(|_| invalid());
        match name.as_str() {
            "interval" => timing.interval = duration()?,
            "timeout" => timing.timeout = duration()?,
            "start-period" => timing.start_period = duration()?,
            "retries" => timing.retries = value.parse().map_err(|_| invalid())?,
            _ => _ = duration()?,
        }
    }
    Ok(timing)
}
